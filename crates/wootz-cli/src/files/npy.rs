//! numpy's `.npy` format, versions 1 to 3. Nothing is allocated on a header's word alone.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use wootz_graph::{DType, Tensor};

const MAGIC: &[u8] = b"\x93NUMPY";
/// numpy's own limit.
const MAX_RANK: usize = 64;

/// The types that a header can tell apart. Of the 8-bit floats, `ml_dtypes` marks only `f8e5m2`, as `f1`.
fn types() -> impl Iterator<Item = DType> {
    DType::PASSABLE.iter().copied().filter(|&dtype| dtype == DType::F8E5M2 || !dtype.is_float() || dtype.size() > 1)
}

/// A type's kind and size, as numpy spells them.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::BF16 => 'V', // numpy saves the bfloat16 of ml_dtypes as two raw bytes.
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

pub fn read(file: Bytes) -> Result<Tensor> {
    let (header, data) = match *file.strip_prefix(MAGIC).context("it is not a .npy file")? {
        [1, _, a, b, ref rest @ ..] => rest.split_at_checked(u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize),
        [version, ..] if version > 3 => bail!("it has .npy version {version}, but only 1 to 3 are known"),
        _ => None,
    }
    .context("its header is cut short")?;
    let header = String::from_utf8_lossy(header).replace('"', "'").replace(char::is_whitespace, "");
    if header.contains("'descr':[") {
        bail!("it holds records, not plain numbers");
    }
    let (descr, fortran_order, shape) = parse_header(&header).context("its header is damaged")?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    if code == "V1" {
        bail!("it holds bytes of a type that it does not name, such as an 8-bit float; save them as float32");
    }
    let Some(dtype) = types().find(|&dtype| type_code(dtype) == code) else {
        bail!("it holds numpy's type {descr:?}; only booleans, integers and floats of up to 64 bits are supported");
    };

    let stored = Tensor::new(dtype, shape, file.slice_ref(data))?;
    let big_endian = descr.starts_with('>');
    if !fortran_order && !big_endian {
        return Ok(stored);
    }
    let mut bytes = if fortran_order { from_column_major(&stored) } else { data.to_vec() };
    if big_endian {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Ok(Tensor::new(dtype, stored.shape().into(), bytes)?)
}

/// Reads `{'descr':'<f4','fortran_order':False,'shape':(2,3),}`, with its keys in any order.
fn parse_header(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let between = |start: &str, ends: &[char]| Some(header.split_once(start)?.1.split_once(ends)?.0);
    let fortran_order = match between("'fortran_order':", &[',', '}'])? {
        "True" => true,
        "False" => false,
        _ => return None,
    };
    // Python 2 wrote an L after long integers.
    let sizes = between("'shape':(", &[')'])?.split_terminator(',').map(|size| size.trim_end_matches('L').parse().ok());
    let shape = sizes.collect::<Option<Vec<_>>>().filter(|shape| shape.len() <= MAX_RANK)?;
    Some((between("'descr':'", &['\''])?, fortran_order, shape))
}

fn from_column_major(stored: &Tensor) -> Vec<u8> {
    let (size, mut bytes) = (stored.dtype().size(), Vec::with_capacity(stored.bytes().len()));
    for position in 0..stored.len() {
        // The same digits, read from the other end.
        let reversed = stored.shape().iter().rev();
        let (source, _) = reversed.fold((0, position), |(source, rest), dim| (source * dim + rest % dim, rest / dim));
        bytes.extend_from_slice(&stored.bytes()[source * size..][..size]);
    }
    bytes
}

pub fn write(file: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let header = format!("{{'descr': '<{}', 'fortran_order': False, 'shape': ({shape})}}", type_code(tensor.dtype()));
    let prefix = MAGIC.len() + 4;
    let length = (prefix + header.len() + 1).next_multiple_of(64) - prefix;
    let length_bytes = u16::try_from(length).map_err(io::Error::other)?.to_le_bytes();
    file.write_all(&[MAGIC, &[1, 0], &length_bytes].concat())?;
    writeln!(file, "{header:0$}", length - 1)?;
    file.write_all(tensor.bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Bytes {
        [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat().into()
    }

    #[test]
    fn every_type_and_rank_comes_back_as_written() {
        for dtype in types() {
            for shape in [vec![], vec![3], vec![2, 0], vec![2, 1, 3]] {
                let bytes: Vec<_> = (0..shape.iter().product::<usize>() * dtype.size()).map(|at| at as u8).collect();
                let (tensor, mut saved) = (Tensor::new(dtype, shape, bytes).unwrap(), Vec::new());
                write(&mut saved, &tensor).unwrap();
                assert_eq!((saved.len() - tensor.bytes().len()) % 64, 0);
                assert_eq!(read(saved.into()).unwrap(), tensor);
            }
        }
    }

    #[test]
    fn big_endian_columns_become_little_endian_rows() {
        let header = "{'shape': (2L, 3L), 'descr': '>u2', 'fortran_order': True}";
        let tensor = read(file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6])).unwrap();
        assert_eq!(tensor.shape(), [2, 3]);
        assert!(tensor.iter().map(|value| value.to_i128()).eq(1..=6));
    }

    #[test]
    fn bad_files_are_refused_with_their_cause() {
        for (descr, shape, cause) in [
            ("'|O'", "(1,)", "numpy's type \"|O\""),
            ("'<V1'", "(4,)", "such as an 8-bit float"),
            ("[('a', '<f4')]", "(1,)", "records"),
            ("'<f4'", "(-1,)", "header is damaged"),
            ("'<f4'", "(2,)", "needs 8 bytes of data, but there are 4"),
            ("'<f4'", "(4294967296, 4294967296)", "too large"),
        ] {
            let header = format!("{{'descr': {descr}, 'fortran_order': True, 'shape': {shape}}}");
            let message = read(file(&header, &[0; 4])).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
        let whole = file("{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }", &[0; 4]);
        assert!((0..whole.len()).all(|length| read(whole.slice(..length)).is_err()));
    }
}
