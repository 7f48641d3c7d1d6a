//! A region of a Darshan log, unpacked piece by piece and read in the log's byte order.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Error, Result, ensure};
use flate2::{Decompress, FlushDecompress, Status};

use super::{Header, Region, damaged};
use crate::layout;

/// What any region may unpack to.
const ALLOWANCE: u64 = 32 << 20;
/// How many times the file's size it may unpack to beyond that. Real records, which have hashes
/// and times in them, stay under a hundred.
const EXPANSION: u64 = 256;

/// Zlib streams one after another, as each rank adds its own.
struct Inflater<'a> {
    input: &'a [u8],
    state: Decompress,
    is_within: bool,
}

impl Read for Inflater<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < out.len() && (self.is_within || !self.input.is_empty()) {
            let before = (self.state.total_in(), self.state.total_out());
            let status =
                self.state.decompress(self.input, &mut out[filled..], FlushDecompress::None)?;
            let (taken, made) =
                (self.state.total_in() - before.0, self.state.total_out() - before.1);
            self.input = &self.input[taken as usize..];
            filled += made as usize;
            self.is_within = status != Status::StreamEnd;
            if !self.is_within {
                self.state.reset(true);
            } else if taken == 0 && made == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(filled)
    }
}

pub struct Stream<'a> {
    reader: BufReader<io::Take<Box<dyn Read + 'a>>>,
    big_endian: bool,
    /// What messages call it.
    what: String,
}

impl<'a> Stream<'a> {
    /// Opens a region, which may unpack to `slack` times the usual limit.
    pub fn new(
        header: &Header,
        file: &'a [u8],
        at: Region,
        what: String,
        slack: u64,
    ) -> Result<Self> {
        let (have, want) = (file.len() as u64, at.end());
        ensure!(have >= want, logfile::Error::Cut { have, want });
        let input = &file[(want - at.length) as usize..want as usize];
        let reader: Box<dyn Read> = match header.compression {
            _ if input.is_empty() => Box::new(input),
            layout::ZLIB => {
                Box::new(Inflater { input, state: Decompress::new(true), is_within: false })
            }
            layout::BZIP2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            _ => Box::new(input),
        };
        let limit = ALLOWANCE + have * EXPANSION * slack;
        let reader = BufReader::with_capacity(32 << 10, reader.take(limit));
        Ok(Stream { reader, big_endian: header.big_endian, what })
    }

    /// The error for a region that `fault`, such as "has a record of no rank".
    pub fn fault(&self, fault: &str) -> Error {
        damaged(format_args!("its {} {fault}", self.what))
    }

    /// The next bytes; none at the end.
    fn peek(&mut self) -> Result<&[u8]> {
        match self.reader.fill_buf().map(<[u8]>::is_empty) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.fault("is cut short"))
            }
            Err(_) => Err(self.fault("does not decompress")),
            Ok(true) if self.reader.get_ref().limit() == 0 => {
                Err(self.fault("unpacks to far more than any real log of its size"))
            }
            Ok(_) => Ok(self.reader.buffer()),
        }
    }

    pub fn is_at_end(&mut self) -> Result<bool> {
        Ok(self.peek()?.is_empty())
    }

    fn fill(&mut self, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let length = self.peek()?.read(out)?;
            ensure!(length > 0, self.fault("is cut short"));
            self.reader.consume(length);
            out = &mut out[length..];
        }
        Ok(())
    }

    #[inline]
    pub fn word(&mut self) -> Result<u64> {
        let mut bytes = [0; 8];
        if let Some(buffered) = self.reader.buffer().first_chunk() {
            bytes = *buffered;
            self.reader.consume(8);
        } else {
            self.fill(&mut bytes)?;
        }
        Ok(if self.big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) })
    }

    pub fn integer(&mut self) -> Result<i64> {
        self.word().map(u64::cast_signed)
    }

    pub fn float(&mut self) -> Result<f64> {
        self.word().map(f64::from_bits)
    }

    /// A number of things to come, which is at most `limit`.
    pub fn count(&mut self, limit: u64) -> Result<u64> {
        let count = self.word()?;
        ensure!(count <= limit, self.fault("has a record of an impossible size"));
        Ok(count)
    }

    pub fn integers(&mut self, count: u64) -> Result<Vec<i64>> {
        let mut integers = Vec::with_capacity(count.min(1024) as usize);
        for _ in 0..count {
            integers.push(self.integer()?);
        }
        Ok(integers)
    }

    pub fn bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// All that is left, which is at most `limit` bytes.
    pub fn rest(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut rest = Vec::new();
        while let piece @ [_, ..] = self.peek()? {
            rest.extend(piece);
            let length = piece.len();
            self.reader.consume(length);
            ensure!(rest.len() <= limit, self.fault("is too long"));
        }
        Ok(rest)
    }

    /// A name after its 32-bit length.
    pub fn counted_name(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = [0; 4];
        self.fill(&mut bytes)?;
        let length =
            if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) };
        ensure!(length as usize <= limit, self.fault("has a name that is too long"));
        self.bytes(length as usize)
    }

    /// A name before a NUL.
    pub fn terminated_name(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut name = Vec::new();
        loop {
            let piece = self.peek()?;
            let (length, end) = (piece.len(), piece.iter().position(|&byte| byte == 0));
            name.extend(&piece[..end.unwrap_or(length)]);
            self.reader.consume(end.map_or(length, |end| end + 1));
            ensure!(length > 0, self.fault("is cut short"));
            ensure!(name.len() <= limit, self.fault("has a name that is too long"));
            if end.is_some() {
                return Ok(name);
            }
        }
    }
}
