use rustix::io::Errno;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request had no effect.
    #[error("cannot {action}: {errno}")]
    Refused { action: String, errno: Errno },
    /// The request may or may not have had its effect.
    #[error("the kernel's answer was lost")]
    AnswerLost,
    #[error("the kernel's tables kept changing while they were being read")]
    Interrupted,
}

impl Error {
    pub(crate) fn refused(action: &str) -> impl Fn(Errno) -> Self {
        move |errno| Self::Refused { action: action.to_owned(), errno }
    }

    /// Takes a refusal for one of these reasons as success: what was asked for is already so.
    pub(crate) fn unless(self, harmless: &[Errno]) -> Result<(), Self> {
        if self.errno().is_some_and(|errno| harmless.contains(&errno)) { Ok(()) } else { Err(self) }
    }

    pub fn errno(&self) -> Option<Errno> {
        match self {
            Self::Refused { errno, .. } => Some(*errno),
            Self::AnswerLost | Self::Interrupted => None,
        }
    }
}
