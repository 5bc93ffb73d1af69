//! The compiled part of the Python package. Arrays reach it as flat bytes.

mod arrays;
mod checkpoints;
mod errors;
mod formats;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::arrays::Conversion;
    #[pymodule_export]
    use crate::checkpoints::{command, report};
    #[pymodule_export]
    use crate::formats::{finfo, format, names, ulps};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        std::sync::LazyLock::force(&crate::errors::IMPORTER);
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
