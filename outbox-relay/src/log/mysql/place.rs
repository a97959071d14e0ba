//! A place in the binlog, and its form as a position: the file's number in the high 32 bits, and
//! the offset in the low 32.

#[derive(Debug, Clone)]
pub(super) struct Place {
    pub file: String,
    pub offset: u64,
}

impl Place {
    /// `None` past 4 GiB, where the protocol cannot resume. Only a huge transaction gets a file
    /// there, and the server then begins the next.
    pub fn position(&self) -> Option<u64> {
        let offset = u32::try_from(self.offset).ok()?;
        Some((self.file_number()? << 32) | u64::from(offset))
    }

    /// The place for `position`, if it is in this file and not after this place.
    pub fn rewound_to(self, position: u64) -> Option<Self> {
        let is_in_this_file = self.file_number()? == position >> 32;
        let offset = position & u64::from(u32::MAX);
        (is_in_this_file && offset <= self.offset).then_some(Self { offset, ..self })
    }

    /// Such as 42 for `binlog.000042`.
    fn file_number(&self) -> Option<u64> {
        let (_, number) = self.file.rsplit_once('.')?;
        number.parse::<u32>().ok().map(u64::from)
    }
}
