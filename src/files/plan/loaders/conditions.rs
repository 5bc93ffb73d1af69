//! Whether a rule applies to what is written.

use std::collections::HashMap;
use std::hash::Hash;

use serde_json::Value;

use super::rules::{GROUP_SIZES, Rule, When};
use crate::files::layouts::ours::stores_like;
use crate::files::plan::architecture::{Architecture, Proof, Stacking};
use crate::files::plan::step::{Adjustment, Step};
use crate::files::plan::storage::{Storage, is_ragged};
use crate::files::plan::{linear, quantization};
use crate::files::tensor::Tensor;
use crate::files::verdict::Loader;
use crate::spec::{Block, Format, Scheme};

/// A tensor of the output.
pub struct Written<'a> {
    tensor: &'a Tensor,
    format: Format,
    scheme: Option<Scheme>,
    storage: Option<Storage>,
    adjustment: Option<Adjustment>,
}

impl<'a> Written<'a> {
    /// The step's tensor as it is written for the loader `only`, and in `other` if that is given
    /// and no override took it.
    pub fn new(step: &Step<'a>, other: Option<Scheme>, only: Option<Loader>) -> Self {
        let scheme = step.scheme().map(|own| other.filter(|_| step.target == 0).unwrap_or(own));
        let adjustment =
            scheme.and_then(|s| Adjustment::of(s, linear::is_expert(step.tensor), only));
        Self {
            tensor: step.tensor,
            format: step.arrays[0].format,
            scheme,
            storage: scheme.and_then(Storage::of),
            adjustment,
        }
    }

    /// Its scheme as a reader sees it.
    fn stored(&self) -> Option<Scheme> {
        self.scheme.map(|scheme| self.adjustment.map_or(scheme, |a| a.stored(scheme)))
    }

    fn is_stored_in(&self, scheme: Option<Scheme>) -> bool {
        match (self.stored(), scheme) {
            (Some(own), Some(other)) => stores_like(own, other),
            (own, other) => own == other,
        }
    }

    fn has_unit_scale(&self) -> bool {
        self.adjustment == Some(Adjustment::UnitGlobalScale)
    }

    fn is_ragged(&self) -> bool {
        self.scheme.is_some_and(|scheme| is_ragged(self.tensor, scheme))
    }

    fn is_float_of(&self, bits: u32) -> bool {
        self.format.bits() == bits && self.format.as_float().is_some()
    }
}

/// An output, as its loaders see it.
pub struct Model<'a> {
    pub tensors: Vec<Written<'a>>,
    pub config: Option<&'a Value>,
    pub dtype: Format,
    pub is_folder: bool,
}

impl<'a> Model<'a> {
    /// The first tensor that `rule` applies to.
    pub fn find(&self, rule: &Rule) -> Option<&'a Tensor> {
        let is_covered = |written: &Written<'_>| {
            rule.storages.is_empty() || written.storage.is_some_and(|s| rule.storages.contains(&s))
        };
        let first = |holds: &dyn Fn(&Written<'a>) -> bool| {
            self.tensors.iter().find(|w| is_covered(w) && holds(w)).map(|w| w.tensor)
        };
        let is_expert = |written: &Written<'_>| linear::is_expert(written.tensor);
        match rule.when {
            When::LoneFile => first(&|w| !self.is_folder && w.scheme.is_some()),
            When::NoTorchDtype => first(&|w| {
                w.is_float_of(6) || (w.is_float_of(4) && w.tensor.shape().columns % 2 == 1)
            }),
            // The other rules are about models, and a lone file is none.
            _ if !self.is_folder => None,
            When::Always => first(&|_| true),
            When::BareFloat4 => first(&|w| w.is_float_of(4)),
            When::NotBfloat16 => first(&|_| self.dtype != Format::BFLOAT16),
            When::RaggedRows => first(&Written::is_ragged),
            When::RareGroupSize => first(&|w| {
                let size = w.scheme.map_or(Block::ALL, |scheme| scheme.block.columns);
                size != Block::ALL && !GROUP_SIZES.contains(&size)
            }),
            When::BlockAcrossFusedLayers => first(&|w| {
                let parts =
                    linear::leading_fused_rows(w.tensor, self.config.unwrap_or(&Value::Null));
                w.scheme
                    .is_some_and(|scheme| parts.iter().any(|rows| rows % scheme.block.rows != 0))
            }),
            When::PackedButRead => first(&|w| w.scheme.is_some_and(|s| s.element.bits() < 8))
                .filter(|_| Architecture::of(self.config).proof == Proof::Unpacked),
            When::UnstackedExpert => first(&is_expert).filter(|_| {
                Architecture::of(self.config).stacking == Some(Stacking::InOut)
                    && first(&|w| w.scheme.is_some()).is_none()
            }),
            When::NotExpert => first(&|w| !is_expert(w)),
            When::Expert => first(&is_expert),
            When::ExpertWithOneScale => {
                first(&|w| is_expert(w) && w.adjustment != Some(Adjustment::RepeatedScale))
            }
            When::ExpertWithGlobalScale => first(&|w| is_expert(w) && !w.has_unit_scale()),
            When::ExpertWithUnitScaleInFloat16 => {
                first(&|w| w.has_unit_scale() && self.dtype == Format::FLOAT16)
            }
            When::ExpertBesideRaggedRows => first(&Written::is_ragged).and(first(&is_expert)),
            When::BesideDenseExperts => {
                let dense = self.tensors.iter().find(|w| is_expert(w) && w.scheme.is_none());
                let leading = dense.and_then(|_| self.leading_scheme());
                first(&|w| leading.is_some() && w.is_stored_in(leading))
                    .and(dense.map(|w| w.tensor))
            }
            When::ExpertInAnotherScheme => {
                let leading = self.leading_scheme();
                first(&|w| is_expert(w) && w.scheme.is_some() && !w.is_stored_in(leading))
            }
            When::MixedFusedLayers => first(&self.mixed(linear::fused_group)),
            When::MixedExpertMatrices => first(&self.mixed(|t| Some(linear::expert(t)?.0))),
            When::MixedExperts => first(&self.mixed(linear::expert)),
        }
    }

    /// The scheme of the config's first group.
    fn leading_scheme(&self) -> Option<Scheme> {
        let quantized = self.tensors.iter().filter_map(|w| Some((w.tensor, w.stored()?)));
        quantization::groups(quantized).first().map(|(scheme, _)| *scheme)
    }

    /// Tells whether a tensor is in a group whose members are not all stored in the same way.
    fn mixed<Key: Hash + Eq>(
        &self,
        group: impl Fn(&'a Tensor) -> Option<Key>,
    ) -> impl Fn(&Written<'a>) -> bool {
        let mut groups = HashMap::new();
        for written in &self.tensors {
            if let Some(key) = group(written.tensor) {
                let (first, is_mixed) = groups.entry(key).or_insert((written.stored(), false));
                *is_mixed |= !written.is_stored_in(*first);
            }
        }
        move |written| group(written.tensor).is_some_and(|key| groups[&key].1)
    }
}
