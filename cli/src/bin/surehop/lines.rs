//! The lines of a file, as people save it, read without holding it all.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::anyhow;
use futures_util::{Stream, StreamExt, future};
use tokio::io::AsyncRead;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};

const READ_BYTES: usize = 256 << 10;

/// A line's number, and its text or what is wrong with it.
pub type Line = (u64, Result<String, String>);

/// All but the blank lines. `-` is standard input.
pub async fn read(path: &Path, longest: usize) -> anyhow::Result<impl Stream<Item = Line> + use<>> {
    let source: Box<dyn AsyncRead + Unpin> = if path == "-" {
        Box::new(tokio::io::stdin())
    } else {
        Box::new(
            tokio::fs::File::open(path)
                .await
                .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?,
        )
    };
    // The codec counts a byte-order mark and a carriage return, and a body does not.
    let codec = LinesCodec::new_with_max_length(longest.saturating_add(4));
    let lines = FramedRead::with_capacity(source, codec, READ_BYTES).enumerate().map(
        move |(index, line)| {
            (index as u64 + 1, line.map_err(|error| describe(&error, longest)).and_then(clean))
        },
    );
    Ok(lines
        .filter(|(_, line)| future::ready(!line.as_ref().is_ok_and(|text| text.trim().is_empty()))))
}

fn clean(line: String) -> Result<String, String> {
    // Files that were joined have a mark at the start of each.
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
