//! The file in which jobs outlive the process. It has a line of JSON for each step of each job, and is
//! only ever added to.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use super::job::Job;

/// Several times the longest line that a job makes.
const LONGEST_LINE: u64 = 256 << 10;
/// This tells a line that was cut short from another program's file.
const LINE_START: &[u8] = b"{\"job\":";

pub(super) struct Record {
    file: File,
    /// A crash or a full disk may have cut the last line short.
    is_mid_line: bool,
}

impl Record {
    /// Passes each step that is on record to `each`, oldest first.
    pub fn open(path: &Path, mut each: impl FnMut(Job)) -> io::Result<Self> {
        let file = surehop_core::internal::private_file()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::new(io::ErrorKind::WouldBlock, "another console uses it")
            }
            TryLockError::Error(error) => error,
        })?;
        let mut reader = BufReader::new(&file);
        let mut line = Vec::new();
        let mut is_mid_line = false;
        while (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            match serde_json::from_slice(text) {
                Ok(job) => each(job),
                Err(_) if text.starts_with(LINE_START) || LINE_START.starts_with(text) => {}
                Err(_) => {
                    return Err(io::Error::new(
                        io::ErrorKind::InvalidData,
                        "it has lines that no console wrote",
                    ));
                }
            }
            is_mid_line = !line.ends_with(b"\n");
            line.clear();
        }
        Ok(Self { file, is_mid_line })
    }

    pub fn add(&mut self, job: &Job) -> io::Result<()> {
        let mut line = serde_json::to_string(job)? + "\n";
        if self.is_mid_line {
            line.insert(0, '\n');
        }
        self.is_mid_line = true;
        self.file.write_all(line.as_bytes())?;
        self.is_mid_line = false;
        self.file.sync_data()
    }
}
