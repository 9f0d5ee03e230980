//! The names that the program answers to, and its subcommands.

use std::path::Path;

use crate::manual::{completions, help, man};
use crate::{Action, Error, KUBERNETES_VERSION, VERSION};

pub struct Subcommand {
    pub name: &'static str,
    pub arguments: &'static str,
    /// The words that completion offers after the name.
    pub choices: &'static [&'static str],
    pub help: &'static str,
    /// `None` if the arguments do not fit.
    action: fn(&Program, &[String]) -> Option<Action>,
}

pub static SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "demo",
        arguments: "",
        choices: &[],
        help: "Show the proxy at work in private network namespaces.",
        action: |_, arguments| arguments.is_empty().then_some(Action::Demo),
    },
    Subcommand {
        name: "completions",
        arguments: "bash|zsh|fish",
        choices: &["bash", "zsh", "fish"],
        help: "Print a completion script for a shell.",
        action: |program, arguments| match arguments {
            [shell] => completions::script(shell, program.name()).map(Action::Print),
            _ => None,
        },
    },
    Subcommand {
        name: "man",
        arguments: "",
        choices: &[],
        help: "Print the man page.",
        action: |program, arguments| arguments.is_empty().then(|| Action::Print(man::page(program.name()))),
    },
];

impl Subcommand {
    pub fn synopsis(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().to_owned()
    }

    pub fn action(&self, program: &Program, arguments: &[String]) -> Result<Action, Error> {
        let usage = format!("{} {}", program.name(), self.synopsis());
        if arguments.iter().any(|argument| argument == "-h" || argument == "--help") {
            return Ok(Action::Print(format!("{}\n\nUsage: {usage}\n", self.help)));
        }
        (self.action)(program, arguments).ok_or_else(|| Error::Usage(format!("expected `{usage}`, got {arguments:?}")))
    }
}

/// The name under which the program was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Fairlead,
    KubeProxy,
    /// `hyperkube` with no role after it, which can only print its help and version.
    BareHyperkube,
}

impl Program {
    /// Returns the program and the arguments after its name and role.
    pub fn identify(arguments: &[String]) -> (Self, &[String]) {
        let Some((path, rest)) = arguments.split_first() else { return (Program::Fairlead, arguments) };
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
        match rest {
            _ if name.starts_with("fairlead") => (Program::Fairlead, rest),
            _ if !name.starts_with("hyperkube") => (Program::KubeProxy, rest),
            [role, rest @ ..] if role == "proxy" || role == "kube-proxy" => (Program::KubeProxy, rest),
            _ => (Program::BareHyperkube, rest),
        }
    }

    pub fn name(self) -> &'static str {
        if self == Program::Fairlead { "fairlead" } else { "kube-proxy" }
    }

    pub fn help(self) -> String {
        help::text(self.name())
    }

    /// Installers take the second word of kube-proxy's line as a semantic version, so ours is build metadata there.
    pub fn version(self) -> String {
        match self {
            Program::Fairlead => format!("fairlead {VERSION} (Kubernetes {KUBERNETES_VERSION})\n"),
            _ => format!("Kubernetes {}\n", combined_version()),
        }
    }
}

fn combined_version() -> String {
    format!("{KUBERNETES_VERSION}+fairlead-{VERSION}")
}

/// `--version=raw`: the fields of Go's `version.Info` that mean something here.
pub fn raw_version() -> String {
    let mut release = KUBERNETES_VERSION.trim_start_matches('v').split('.');
    let (major, minor) = (release.next().unwrap_or_default(), release.next().unwrap_or_default());
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let (version, platform) = (combined_version(), format!("{}/{architecture}", std::env::consts::OS));
    format!(
        "version.Info{{Major:{major:?}, Minor:{minor:?}, GitVersion:{version:?}, Compiler:\"rustc\", \
         Platform:{platform:?}}}\n"
    )
}
