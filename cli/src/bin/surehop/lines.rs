//! Streams the lines of a file, with either kind of line end and with or without byte-order marks.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::anyhow;
use futures_util::{Stream, StreamExt, future};
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

const READ_BYTES: usize = 256 << 10;
/// The codec's limit counts a byte-order mark and a carriage return, which are no part of the text.
const OVERHEAD_BYTES: usize = 4;

pub struct Line {
    /// From 1.
    pub number: u64,
    /// Its text, or what is wrong with it.
    pub text: Result<String, String>,
}

impl Line {
    fn is_blank(&self) -> bool {
        self.text.as_ref().is_ok_and(|text| text.trim().is_empty())
    }
}

/// All but the blank lines. `-` is standard input.
pub async fn read(path: &Path, longest: usize) -> anyhow::Result<impl Stream<Item = Line> + use<>> {
    let source: Box<dyn AsyncRead + Unpin> = if path == "-" {
        Box::new(tokio::io::stdin())
    } else {
        let file = tokio::fs::File::open(path).await;
        Box::new(file.map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?)
    };
    let codec = LinesCodec::new_with_max_length(longest.saturating_add(OVERHEAD_BYTES));
    let decoded = FramedRead::with_capacity(source, codec, READ_BYTES);
    let lines = decoded.enumerate().map(move |(index, text)| Line {
        number: index as u64 + 1,
        text: text.map_err(|error| describe(&error, longest)).and_then(clean),
    });
    Ok(lines.filter(|line| future::ready(!line.is_blank())))
}

fn clean(line: String) -> Result<String, String> {
    // Any line may start with a byte-order mark, if several files were concatenated.
    let text = line.trim_start_matches('\u{feff}').trim_end_matches('\r');
    if text.contains(['\r', '\0']) {
        return Err("it holds a lone carriage return or a NUL; save the file as UTF-8 with LF or CRLF line ends".into());
    }
    Ok(text.to_owned())
}

fn describe(error: &LinesCodecError, longest: usize) -> String {
    match error {
        LinesCodecError::MaxLineLengthExceeded => {
            format!("it is over the limit of {longest} bytes")
        }
        LinesCodecError::Io(error) if error.kind() == ErrorKind::InvalidData => {
            "it is not UTF-8; save the file as UTF-8".into()
        }
        LinesCodecError::Io(error) => error.to_string(),
    }
}
