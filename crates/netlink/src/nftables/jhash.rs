//! Bob Jenkins' public-domain lookup3 hash, which the kernel's `jhash` expression computes.

pub fn jhash(mut bytes: &[u8], seed: u32) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32).wrapping_add(seed); 3];
    if bytes.is_empty() {
        return state[2];
    }
    while bytes.len() > 12 {
        absorb(&mut state, &bytes[..12], u32::from_ne_bytes);
        for (step, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let (x, y, z) = (step % 3, (step + 1) % 3, (step + 2) % 3);
            state[x] = state[x].wrapping_sub(state[z]) ^ state[z].rotate_left(rotation);
            state[z] = state[z].wrapping_add(state[y]);
        }
        bytes = &bytes[12..];
    }
    let mut last = [0; 12];
    last[..bytes.len()].copy_from_slice(bytes);
    absorb(&mut state, &last, u32::from_le_bytes);
    for (step, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (x, y) = ((step + 2) % 3, (step + 1) % 3);
        state[x] = (state[x] ^ state[y]).wrapping_sub(state[y].rotate_left(rotation));
    }
    state[2]
}

fn absorb(state: &mut [u32; 3], block: &[u8], read: fn([u8; 4]) -> u32) {
    for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
        *word = word.wrapping_add(read(*bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::jhash;

    #[test]
    fn it_gives_the_values_published_with_lookup3() {
        assert_eq!(jhash(b"", 0), 0xdead_beef);
        assert_eq!(jhash(b"Four score and seven years ago", 0), 0x1777_0551);
        assert_eq!(jhash(b"Four score and seven years ago", 1), 0xcd62_8161);
    }
}
