//! Maps a model's files into memory, so that weights are never copied.
//!
//! Invariant: a model can only name files in or below its own folder. Symbolic links there are
//! followed, since the user put them there: a Hugging Face cache consists of them.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use wootz_graph::{Error, Result};

use crate::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto};
use crate::{census, foreign};

/// How ONNX's own operators are named in messages. Files may also leave this domain empty.
pub const STANDARD_DOMAIN: &str = "ai.onnx";

/// A model's file, decoded once for any number of questions.
pub struct ModelFile {
    pub(crate) file_bytes: usize,
    pub(crate) producer: String,
    pub(crate) opsets: Vec<OperatorSetIdProto>,
    pub(crate) graph: GraphProto,
    /// By domain, name and overload.
    pub(crate) functions: HashMap<[String; 3], FunctionProto>,
    pub(crate) folder: Folder,
}

impl ModelFile {
    /// Decodes the ONNX model at `path`. External data is opened only when it is needed.
    pub fn open(path: &Path) -> Result<ModelFile> {
        let (file, name) = (map(path)?, path.display());
        census::check(&file).map_err(|why| Error(format!("{name}: {why}")))?;
        let model = ModelProto::decode(file.clone()).map_err(|why| Error(why.to_string()));
        model.and_then(|model| ModelFile::new(file.len(), model, Folder::of(path))).map_err(|why| {
            Error(match (foreign::other_format(&file), census::missing_bytes(&file)) {
                (Some(what), _) => format!("{name} is not an ONNX model: {what}"),
                (_, Some(missing)) => {
                    let (has, needs) = (file.len(), missing.saturating_add(file.len() as u64));
                    format!("{name} is cut short: it has {has} bytes of at least {needs}; copy or download it again")
                }
                _ => format!("{name} is not an ONNX model, or is cut short: {why}"),
            })
        })
    }

    pub(crate) fn new(file_bytes: usize, model: ModelProto, folder: Folder) -> Result<ModelFile> {
        let graph = model.graph.ok_or_else(|| Error("it holds no graph".into()))?;
        if model.opset_import.is_empty() {
            return Err(Error("it names no opset".into()));
        }
        let mut functions = HashMap::new();
        for function in model.functions {
            let key = [domain(&function.domain), &function.name, &function.overload].map(String::from);
            if functions.insert(key.clone(), function).is_some_and(|earlier| earlier != functions[&key]) {
                return Err(Error(format!("it defines function {:?} twice, differently", key[1])));
            }
        }
        let producer = format!("{} {}", model.producer_name, model.producer_version).trim().into();
        Ok(ModelFile { file_bytes, producer, opsets: model.opset_import, graph, functions, folder })
    }

    /// The files that hold external data, relative to the model's folder, each once.
    pub fn external_files(&self) -> Vec<String> {
        let (mut graphs, mut tensors) = (vec![&self.graph], Vec::new());
        let mut attributes = Vec::new();
        for function in self.functions.values() {
            attributes.extend(function.node.iter().flat_map(|node| &node.attribute).chain(&function.attribute_proto));
        }
        let mut sparse = Vec::new();
        while let Some(graph) = graphs.pop() {
            tensors.extend(&graph.initializer);
            sparse.extend(&graph.sparse_initializer);
            for attribute in attributes.drain(..).chain(graph.node.iter().flat_map(|node| &node.attribute)) {
                tensors.extend(attribute.t.as_deref());
                sparse.extend(attribute.sparse_tensor.as_deref());
                graphs.extend(attribute.g.as_deref());
            }
        }
        tensors.extend(sparse.iter().flat_map(|sparse| sparse.values.iter().chain(&sparse.indices)));
        let entries = tensors.iter().flat_map(|tensor| &tensor.external_data).filter(|entry| entry.key == "location");
        entries.map(|entry| &entry.value).collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    /// The version that defines `node`, or 0 if neither the function that holds it nor the model gives one.
    pub(crate) fn opset(&self, within: Option<&FunctionProto>, node: &NodeProto) -> i64 {
        // Where a domain is listed twice, the specification lets the highest version win.
        let version = |opsets: &[OperatorSetIdProto]| {
            opsets.iter().filter(|opset| domain(&opset.domain) == domain(&node.domain)).map(|opset| opset.version).max()
        };
        within.and_then(|function| version(&function.opset_import)).or_else(|| version(&self.opsets)).unwrap_or(0)
    }

    /// The model's own function that `node` names.
    pub(crate) fn function(&self, node: &NodeProto) -> Option<&FunctionProto> {
        self.functions.get(&[domain(&node.domain), &node.op_type, &node.overload].map(String::from))
    }
}

/// The full name of a domain as a file spells it.
pub fn domain(name: &str) -> &str {
    if name.is_empty() { STANDARD_DOMAIN } else { name }
}

pub fn map(path: &Path) -> Result<Bytes> {
    let open = || {
        // Asked first, because opening a pipe would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // SAFETY: the mapping is read-only, and the crate's documentation forbids changing a file in use.
        let mapping = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        if foreign::is_lfs_pointer(&mapping) {
            return Err(io::Error::other(foreign::LFS_POINTER));
        }
        Ok(Bytes::from_owner(mapping))
    };
    open().map_err(|why| Error(format!("cannot read {}: {why}", path.display())))
}

/// The folder that holds a model's external data. Each file is mapped once.
#[derive(Default)]
pub struct Folder {
    path: PathBuf,
    mapped: RefCell<HashMap<String, Bytes>>,
}

impl Folder {
    /// The folder in which `file` is listed, wherever it may link to.
    pub fn of(file: &Path) -> Folder {
        Folder { path: file.parent().unwrap_or(file).into(), mapped: RefCell::default() }
    }

    /// `length` bytes from `offset` in the file at `location`.
    pub fn read(&self, location: &str, offset: usize, length: usize) -> Result<Bytes> {
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Error(format!("the location {location:?} must be a relative path without \"..\"")));
        }
        let (path, mut mapped) = (self.path.join(location), self.mapped.borrow_mut());
        if !mapped.contains_key(location) {
            mapped.insert(location.into(), map(&path)?);
        }
        let file = &mapped[location];
        match offset.checked_add(length) {
            Some(end) if end <= file.len() => Ok(file.slice(offset..end)),
            _ => Err(Error(format!(
                "{} is too short: it has {} bytes, but {length} are needed from offset {offset}{}",
                path.display(),
                file.len(),
                foreign::failed_download(file).map_or(String::new(), |cause| format!("; {cause}"))
            ))),
        }
    }
}
