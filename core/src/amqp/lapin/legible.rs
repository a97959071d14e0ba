//! lapin drops its connection over a name or a property that is not UTF-8, which the broker passes on
//! from any client. So each byte that is at fault becomes [`SUBSTITUTE`] before lapin reads it.

use crate::amqp::SUBSTITUTE;

const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const DELIVER: [u8; 4] = [0, 60, 0, 60];
const GET_OK: [u8; 4] = [0, 60, 0, 71];
/// lapin reads no deeper.
const DEEPEST: usize = 64;

/// Mends the payload of a frame of this kind. Whatever is malformed is left for lapin to refuse.
pub(super) fn mend(kind: u8, payload: &mut [u8]) {
    let mut rest = Rest(payload);
    match kind {
        METHOD => rest.method(),
        CONTENT_HEADER => rest.properties(),
        _ => None,
    };
}

/// What is left to read.
struct Rest<'a>(&'a mut [u8]);

impl<'a> Rest<'a> {
    fn take(&mut self, bytes: usize) -> Option<&'a mut [u8]> {
        self.0.split_off_mut(..bytes)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn with_length(&mut self) -> Option<Self> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length as usize).map(Self)
    }

    fn name(&mut self) -> Option<&'a mut [u8]> {
        let [length] = self.array()?;
        let name = self.take(length.into())?;
        while let Err(error) = str::from_utf8(name) {
            name[error.valid_up_to()] = SUBSTITUTE;
        }
        Some(name)
    }

    /// Only a delivery has names of another client's choosing: its exchange and its routing key.
    fn method(&mut self) -> Option<()> {
        match self.array()? {
            DELIVER => drop(self.name()?),
            GET_OK => {}
            _ => return None,
        }
        let _tag_and_redelivered = self.take(9)?;
        self.name().and_then(|_| self.name()).map(drop)
    }

    fn properties(&mut self) -> Option<()> {
        let _class_weight_and_size = self.take(12)?;
        let present = u16::from_be_bytes(self.array()?);
        for property in (0..14).filter(|property| present & (0x8000 >> property) != 0) {
            match property {
                2 => self.with_length()?.table(0)?,
                3 | 4 => drop(self.take(1)?),
                9 => drop(self.take(8)?),
                _ => drop(self.name()?),
            }
        }
        Some(())
    }

    fn table(mut self, depth: usize) -> Option<()> {
        while !self.0.is_empty() {
            self.name()?;
            self.value(depth)?;
        }
        Some(())
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        let size = match self.array()? {
            [b'V'] => 0,
            [b't' | b'b' | b'B'] => 1,
            [b's' | b'U' | b'u'] => 2,
            [b'I' | b'i' | b'f'] => 4,
            [b'D'] => 5,
            [b'L' | b'l' | b'd' | b'T'] => 8,
            [b'S' | b'x'] => return self.with_length().map(drop),
            [b'F'] if depth < DEEPEST => return self.with_length()?.table(depth + 1),
            [b'A'] if depth < DEEPEST => {
                let mut items = self.with_length()?;
                while !items.0.is_empty() {
                    items.value(depth + 1)?;
                }
                0
            }
            _ => return None,
        };
        self.take(size).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bad_bytes_of_names_change_and_no_frame_makes_it_panic() {
        let header = |bad: u8| {
            let inner =
                [&[2, b'n', bad, b'S', 0, 0, 0, 1, 0xff][..], &[1, b'b', b't', 0xff]].concat();
            let table = [&[2, 0xc3, 0xa9, b'F', 0, 0, 0, inner.len() as u8][..], &inner].concat();
            let start =
                [&[0xff; 12][..], &[0b0011_0100, 0], &[0, 0, 0, table.len() as u8]].concat();
            [&start[..], &table, &[0xff], &[3, bad, b'7', bad]].concat()
        };
        let mut payload = header(0xfe);
        mend(CONTENT_HEADER, &mut payload);
        assert_eq!(payload, header(SUBSTITUTE));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut payload = header(0xfe);
            let (changed, kept) = (random.usize(..payload.len()), random.usize(..=payload.len()));
            payload[changed] = random.u8(..);
            mend(random.u8(1..=2), &mut payload[..kept]);
        }
    }
}
