//! Making and reading small checkpoints, with the safetensors crate as the outside party.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use narrowcast::files::{self, Checkpoint, Options, Plan, Report};
use narrowcast::{Cast, Device, Format};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub type Arrays = BTreeMap<String, Array>;

pub fn array(dtype: Dtype, shape: &[usize], bytes: impl Into<Vec<u8>>) -> Array {
    Array { dtype, shape: shape.to_vec(), bytes: bytes.into() }
}

pub fn f32s(shape: &[usize], values: &[f32]) -> Array {
    array(Dtype::F32, shape, bytemuck::cast_slice(values))
}

pub fn cast(values: &[f32], format: Format) -> Vec<u8> {
    narrowcast::convert_to_vec(Cast::to(format), values).unwrap().0
}

/// Values whose size changes every few dozen, so that neighbouring blocks have other scales.
pub fn random(len: usize, seed: u64) -> Vec<f32> {
    let (mut random, mut size) = (fastrand::Rng::with_seed(seed), 1.0);
    let value = |at| {
        size = if at % 37 == 0 { (random.f32() * 6.0 - 3.0).exp2() } else { size };
        (random.f32() - 0.5) * size
    };
    (0..len).map(value).collect()
}

pub fn weights(shape: &[usize], seed: u64) -> Array {
    array(Dtype::BF16, shape, cast(&random(shape.iter().product(), seed), Format::BFLOAT16))
}

impl Array {
    pub fn floats(&self) -> Vec<f32> {
        match self.dtype {
            Dtype::F32 => bytemuck::pod_collect_to_vec(&self.bytes),
            Dtype::BF16 => self
                .bytes
                .as_chunks()
                .0
                .iter()
                .map(|&b| half::bf16::from_le_bytes(b).into())
                .collect(),
            other => panic!("{other} is not read here"),
        }
    }
}

pub fn named<const N: usize>(arrays: [(&str, Array); N]) -> Arrays {
    arrays.into_iter().map(|(name, array)| (name.to_owned(), array)).collect()
}

pub fn serialize(arrays: &Arrays, metadata: &[(&str, &str)]) -> Vec<u8> {
    let views = arrays
        .iter()
        .map(|(name, a)| (name, TensorView::new(a.dtype, a.shape.clone(), &a.bytes).unwrap()));
    let metadata = metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
    safetensors::serialize(views, Some(metadata.collect())).unwrap()
}

/// A safetensors file with any header at all.
pub fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn npy(version: u8, descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let text = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}  \n");
    let length = &(text.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, text.as_bytes(), data].concat()
}

/// The options for `--to TARGET`, with patterns to include and, after a `!`, to exclude.
/// A word such as `GLOB=TARGET` is an override.
pub fn to(words: &str) -> Options {
    let mut words = words.split(' ');
    let mut options = Options::to(words.next().unwrap().parse().unwrap());
    for word in words {
        match (word, word.strip_prefix('!')) {
            ("--force", _) => options.force = true,
            _ if word.starts_with("--for=") => options.loader = Some(word[6..].parse().unwrap()),
            _ if word.contains('=') => options.overrides.push(word.parse().unwrap()),
            ("--any-architecture", _) => options.any_architecture = true,
            ("--no-search", _) => options.search = false,
            ("--unscaled", _) => options.unscaled = true,
            ("--fake-quant", _) => options.fake_quant = true,
            (_, Some(excluded)) => options.patterns.exclude.push(excluded.to_owned()),
            _ => options.patterns.include.push(word.to_owned()),
        }
    }
    options
}

#[track_caller]
pub fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// A temporary folder, whose files go by their names.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Every file under a folder, with its bytes.
    pub fn snapshot(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        fn walk(root: &Path, path: &Path, files: &mut BTreeMap<PathBuf, Vec<u8>>) {
            let name = path.strip_prefix(root).unwrap().to_owned();
            files.insert(name, fs::read(path).unwrap_or_default());
            if path.symlink_metadata().unwrap().is_dir() {
                fs::read_dir(path).unwrap().for_each(|e| walk(root, &e.unwrap().path(), files));
            }
        }
        let mut files = BTreeMap::new();
        walk(&self.path(name), &self.path(name), &mut files);
        files
    }

    pub fn save(&self, name: &str, arrays: &Arrays) {
        self.write(name, serialize(arrays, &[("format", "pt")]));
    }

    /// The arrays of a file, or of all the shards in a folder.
    pub fn load(&self, name: &str) -> Arrays {
        if self.path(name).is_dir() {
            let shards = self.list(name).into_iter().filter(|file| file.ends_with(".safetensors"));
            return shards.flat_map(|file| self.load(&format!("{name}/{file}"))).collect();
        }
        let bytes = self.read(name);
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
        tensors.map(|(name, view)| (name, array(view.dtype(), view.shape(), view.data()))).collect()
    }

    pub fn metadata(&self, name: &str) -> HashMap<String, String> {
        let header = SafeTensors::read_metadata(&self.read(name)).unwrap().1;
        header.metadata().clone().unwrap_or_default()
    }

    /// Writes a model folder, dealing its arrays out to `shards` files in turn.
    pub fn save_model(&self, name: &str, config: &Value, arrays: &Arrays, shards: usize) {
        self.write(&format!("{name}/config.json"), format!("{config:#}"));
        if shards == 1 {
            return self.save(&format!("{name}/model.safetensors"), arrays);
        }
        let mut map = BTreeMap::new();
        for shard in 0..shards {
            let own: Arrays = arrays.clone().into_iter().skip(shard).step_by(shards).collect();
            self.save(&format!("{name}/{}", shard_name(shard, shards)), &own);
            map.extend(own.into_keys().map(|tensor| (tensor, shard_name(shard, shards))));
        }
        let index =
            json!({ "metadata": { "total_size": 0, "total_parameters": 7 }, "weight_map": map });
        self.write(&format!("{name}/{INDEX}"), index.to_string());
    }

    pub fn convert(&self, input: &str, output: &str, options: &Options) -> files::Result<Report> {
        self.convert_from(None, input, output, options)
    }

    pub fn convert_from(
        &self,
        from: Option<Format>,
        input: &str,
        output: &str,
        options: &Options,
    ) -> files::Result<Report> {
        let path = self.path(input);
        let input =
            from.map_or_else(|| Checkpoint::open(&path), |f| Checkpoint::open_as(&path, f))?;
        Plan::new(&input, self.path(output), options)?.run(&Device::cpu(), &())
    }

    /// Asserts that a conversion fails for the `reason`, and changes nothing.
    #[track_caller]
    pub fn refuses(&self, input: &str, output: &str, options: &Options, reason: &str) {
        let before = self.snapshot("");
        let error = self.convert(input, output, options).expect_err(reason);
        assert_says(&error.to_string(), reason);
        assert!(before == self.snapshot(""), "files changed: {:?}", self.list(""));
    }
}

pub const INDEX: &str = "model.safetensors.index.json";

pub fn shard_name(shard: usize, shards: usize) -> String {
    format!("model-{:05}-of-{shards:05}.safetensors", shard + 1)
}

/// A Llama of one layer with a tied head: its config and its weights.
pub fn llama(width: usize) -> (Value, Arrays) {
    let attention = ["q", "k", "v", "o"].map(|name| format!("layers.0.self_attn.{name}_proj"));
    let mlp = ["gate", "up", "down"].map(|name| format!("layers.0.mlp.{name}_proj"));
    let matrices = attention.into_iter().chain(mlp).chain(["embed_tokens".to_owned()]);
    let matrix = |(name, seed)| (format!("model.{name}.weight"), weights(&[48, width], seed));
    let mut arrays: Arrays = matrices.zip(0..).map(matrix).collect();
    arrays.insert("model.norm.weight".to_owned(), weights(&[width], 9));
    (json!({ "model_type": "llama", "torch_dtype": "bfloat16", "rms_norm_eps": 1e-5 }), arrays)
}
