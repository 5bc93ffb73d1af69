//! Other targets for some tensors, and which targets ask for each tensor.

use std::collections::HashMap;

use super::linear;
use super::options::{Options, Override, Pick, matches};
use super::step::Step;
use crate::files::error::{Error, Result};
use crate::files::message::{Message, Setting, message};
use crate::files::tensor::Tensor;
use crate::files::verdict::Loader;

/// One target's request for a tensor. The target may still pass the tensor by.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// The target's place in [`Options::targets`], where the main one is first.
    pub target: usize,
    pub pick: Pick,
}

/// The claims on each tensor, from the weakest to the strongest.
pub fn claims(tensors: &[Tensor], options: &Options) -> Result<Vec<Vec<Claim>>> {
    let names = || tensors.iter().map(Tensor::name);
    let picks = options.patterns.pick(names())?;
    let claim = |target, pick| (pick != Pick::No).then_some(Claim { target, pick });
    let mut claims: Vec<_> = picks.iter().map(|&pick| Vec::from_iter(claim(0, pick))).collect();
    let excluded = matches(Setting::Exclude, &options.patterns.exclude, names())?;
    for (target, Override { pattern, .. }) in (1..).zip(&options.overrides) {
        let mut found = matches(Setting::Override, std::slice::from_ref(pattern), names())?;
        if options.loader != Some(Loader::Transformers) {
            spread_over_fused_groups(tensors, &mut found);
        }
        for at in (0..tensors.len()).filter(|&at| excluded[at] == Pick::No) {
            // A module's glob also matches its norms and biases, which the defaults know to spare.
            let pick = match (found[at], picks[at]) {
                (Pick::Matched, Pick::No) => Pick::Default,
                (Pick::Matched, included) => included,
                (own, _) => own,
            };
            claims[at].extend(claim(target, pick));
        }
    }
    Ok(claims)
}

/// vLLM holds a fused group in one matrix, so a match of one layer is a match of them all.
fn spread_over_fused_groups(tensors: &[Tensor], picks: &mut [Pick]) {
    let matched = tensors.iter().zip(&*picks).filter(|(_, pick)| **pick != Pick::No);
    let groups: HashMap<_, _> =
        matched.filter_map(|(tensor, &pick)| Some((linear::fused_group(tensor)?, pick))).collect();
    for (tensor, pick) in tensors.iter().zip(picks).filter(|(_, pick)| **pick == Pick::No) {
        *pick = linear::fused_group(tensor).and_then(|g| groups.get(&g)).map_or(Pick::No, |&p| p);
    }
}

/// Fails on an override that decides no step.
pub fn check_used(steps: &[Step<'_>], options: &Options) -> Result<()> {
    let mut overrides = (1..).zip(&options.overrides);
    match overrides.find(|(target, _)| steps.iter().all(|step| step.target != *target)) {
        Some((_, unused)) => Err(Error::refused(message![
            Setting::Override.with(unused),
            " converts no tensor: what it matches is excluded, is kept or passed over by default, \
             or goes to a later override, as does any layer that is fused with one of that \
             override's"
        ])),
        None => Ok(()),
    }
}
