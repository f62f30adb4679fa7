//! Says what a file is, and what to do about it, once it has turned out not to be what was expected.
//!
//! These signs are too weak to refuse a file by: a valid model may show any of them.

/// What a download that went wrong leaves in place of any file.
pub fn failed_download(file: &[u8]) -> Option<&'static str> {
    let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start();
    let start = text[..text.len().min(1024)].to_ascii_lowercase();
    Some(match file {
        [] => "it is empty",
        _ if is_lfs_pointer(file) => LFS_POINTER,
        _ if start.starts_with(b"<") && (contains(&start, b"<!doctype html") || contains(&start, b"<html")) => {
            "it is an HTML page; download the file itself, by the page's \"raw\" or \"download\" link"
        }
        _ => return None,
    })
}

pub const LFS_POINTER: &str = "it is a Git LFS pointer; fetch its content with `git lfs pull`";

pub fn is_lfs_pointer(file: &[u8]) -> bool {
    file.starts_with(b"version https://git-lfs")
}

/// What is often taken for an ONNX model.
pub fn other_format(file: &[u8]) -> Option<&'static str> {
    Some(match file {
        [b'G', b'G', b'U', b'F', ..] => {
            "it is a GGUF file, for llama.cpp; export the original model to ONNX, or download such an export"
        }
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            "it is a TFLite model; convert it to ONNX, with tf2onnx for example"
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            "it is in onnxruntime's ORT format; use the .onnx file that it came from"
        }
        // The length of a header, which is JSON.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "it is a safetensors file, which holds weights and no graph; export their model with torch.onnx.export"
        }
        [b'P', b'K', 3, 4, ..] if lists_pickle(file) => "it is a PyTorch file; export its model with torch.onnx.export",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; if a model is inside, unpack it",
        [0x80, 2..=5, ..] => "it is a pickle, as older PyTorch files are; export its model with torch.onnx.export",
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it",
        [0x89, b'H', b'D', b'F', ..] => {
            "it is an HDF5 file, as Keras saves; convert it to ONNX, with tf2onnx for example"
        }
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "it is a numpy array",
        _ => return failed_download(file),
    })
}

/// A zip archive names its first member at its start, and all of them at its end.
fn lists_pickle(archive: &[u8]) -> bool {
    let near = archive.len().min(1 << 20);
    [&archive[..near], &archive[archive.len() - near..]].iter().any(|part| contains(part, b"data.pkl"))
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
