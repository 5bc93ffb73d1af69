//! Which tensors have their scales searched for, and by what importance.

use std::collections::HashMap;
use std::path::Path;

use super::model::Plan;
use super::step::{Action, Step};
use crate::cpu::can_weight;
use crate::files::error::{Error, Result};
use crate::files::importance::Importance;
use crate::files::message::{Message, Setting, message};
use crate::files::stream::slabs::LARGEST;
use crate::files::tensor::name_in;
use crate::spec::{Rounding, Scheme, Target};

/// A search would bias any other rounding, which is chosen for what it does to each value.
fn rounds_to_nearest(scheme: Scheme) -> bool {
    scheme.rounding == Rounding::NearestEven
}

/// Whether a file's tensors search for their scales under `scheme`, by default.
pub fn searches(scheme: Scheme) -> bool {
    scheme.can_search() && rounds_to_nearest(scheme)
}

impl Step<'_> {
    /// Whether an importance can guide its scales. No block may be split between slabs.
    fn takes_importance(&self) -> bool {
        self.scaled_by().is_some_and(|scheme| {
            let group = scheme.block.columns.min(self.tensor.shape().columns);
            can_weight(scheme) && rounds_to_nearest(scheme) && group <= LARGEST
        })
    }

    /// Whether it could have an entry in the importance file, and has none.
    fn lacks_importance(&self) -> bool {
        self.takes_importance() && self.importance.is_none()
    }
}

impl Plan<'_> {
    /// How many tensors have their scales weighted by [`Options::importance`], and the names of
    /// those that could have, but have no entry there. It is `None` without that option.
    ///
    /// [`Options::importance`]: crate::files::Options::importance
    pub fn weighted(&self) -> Option<(usize, Vec<&str>)> {
        self.importance.as_ref()?;
        let weighted = self.steps.iter().filter(|step| step.importance.is_some());
        let lacking = self.steps.iter().filter(|step| step.lacks_importance());
        Some((weighted.count(), lacking.map(|step| step.tensor.name()).collect()))
    }

    /// Settles how each step chooses its scales. That changes no tensor's layout.
    pub(super) fn add_search(&mut self) -> Result<()> {
        let entries = match self.options.importance.clone() {
            Some(path) => self.open_importance(&path)?,
            None => HashMap::new(),
        };
        let parts = self.parts.iter_mut().map(|(place, part)| (*place, &mut part.steps));
        for (place, steps) in parts.chain([(Path::new(""), &mut self.steps)]) {
            for step in steps {
                if step.takes_importance() {
                    step.importance = entries.get(&name_in(place, step.tensor.name())).cloned();
                }
                if let Action::Quantize(scheme) | Action::Round(Target::Scheme(scheme), _) =
                    &mut step.action
                {
                    *scheme = scheme.search(self.options.search && searches(*scheme));
                }
            }
        }
        Ok(())
    }

    /// The file's entries. Those that name no selected tensor are not read, so that one file serves
    /// any selection, and a model whose head is tied.
    fn open_importance(&mut self, path: &Path) -> Result<HashMap<String, Importance>> {
        let mut takers = self.steps.iter().filter(|step| step.takes_importance()).peekable();
        let useless = |why| {
            let what = " guides the search for scales, which ";
            Err(Error::usage(message![Setting::Importance, what, why]))
        };
        let example = match takers.peek() {
            _ if !self.options.search => return useless("is turned off"),
            None => return useless("needs NVFP4 or int4, in blocks of one row, and nearest_even"),
            Some(step) => step.tensor.name(),
        };
        let (file, entries) = Importance::open(path)?;
        let reasons = ["is the importance file", "contains the importance file"];
        self.destination.check_spares(path, reasons)?;
        let mut used = 0;
        for step in takers {
            if let Some(entry) = entries.get(step.tensor.name()) {
                entry.check(step.tensor)?;
                used += 1;
            }
        }
        if used == 0 {
            let own = entries.keys().min().map(|name| format!(", and it has {name}"));
            let own = own.unwrap_or_default();
            let problem =
                format!("it names none of the weights to quantize: one is {example}{own}");
            return Err(Error::invalid(path, problem));
        }
        self.importance = Some(file);
        Ok(entries)
    }
}
