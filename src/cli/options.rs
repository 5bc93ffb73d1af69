//! Options that several commands share.

use anyhow::{Result, bail};
use narrowcast::{
    Block, Format, Operation, Orientation, Overflow, Rounding, Scale, ScaleLayout, Scaling, Shape,
    Target, View,
};

/// A mistake in the arguments, which exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Reads a tensor's axes.
pub fn parse_shape(text: &str) -> Result<Shape, &'static str> {
    let axis = |text: &str| text.trim().parse().ok().filter(|&extent| extent > 0);
    let axes: Option<Vec<u64>> = text.split(['x', 'X', '×', ',']).map(axis).collect();
    axes.map(|axes| Shape::of(&axes)).ok_or("write ROWSxCOLS, as in 1024x4096, with no axis of 0")
}

/// Reads where scales come from.
pub fn parse_scaling(text: &str) -> Result<Scaling> {
    Ok(match text {
        "dynamic" => Scaling::Dynamic,
        "delayed" => Scaling::Delayed,
        "supplied" => Scaling::Supplied,
        amax => match amax.parse::<f32>() {
            Ok(amax) if amax.is_finite() && amax >= 0.0 => Scaling::Amax(amax),
            _ => {
                bail!("choose dynamic, delayed, supplied, or a finite number that is not negative")
            }
        },
    })
}

/// `target` with the values of `--scaling` and `--search`.
pub fn with_scaling(target: Target, scaling: Scaling, search: bool) -> Result<Target> {
    match target {
        Target::Scheme(scheme) => Ok(Target::Scheme(scheme.scaling(scaling).search(search))),
        _ if search => bail!(Usage("--search needs a scheme".to_owned())),
        _ if scaling != Scaling::Dynamic => bail!(Usage("--scaling needs a scheme".to_owned())),
        cast => Ok(cast),
    }
}

/// Where an operation's elements and scales lie.
#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub struct LayoutOptions {
    /// Write each column of the input as a row
    #[arg(long)]
    transposed: bool,
    /// Write the output both ways round
    #[arg(long, conflicts_with = "transposed")]
    both_orientations: bool,
    /// The elements from one row of the input to the next
    #[arg(long, value_name = "N")]
    input_stride: Option<u64>,
    /// How the scales are arranged
    #[arg(long, value_name = "LAYOUT", default_value = "rows")]
    scale_layout: ScaleOrder,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum ScaleOrder {
    /// Row by row
    #[default]
    Rows,
    /// In tiles of 128 by 4, as cuBLAS reads them
    Tiled,
}

impl LayoutOptions {
    pub fn apply(self, mut operation: Operation) -> Operation {
        if let Some(stride) = self.input_stride {
            operation = operation.input_view(View::DENSE.row_stride(stride));
        }
        if self.scale_layout == ScaleOrder::Tiled {
            operation = operation.scale_layout(ScaleLayout::Tiled);
        }
        match (self.transposed, self.both_orientations) {
            (true, _) => operation.orientation(Orientation::Transposed),
            (_, true) => operation.orientation(Orientation::Both),
            _ => operation,
        }
    }

    /// Whether rows of `columns` fit the stride.
    pub fn fits(self, columns: u64) -> bool {
        self.input_stride.is_none_or(|stride| columns <= stride)
    }
}

/// What refines the format or scheme given with `--to`.
#[derive(Clone, Copy, clap::Args)]
pub struct TargetOptions {
    /// nearest_even, nearest_away, toward_zero, toward_positive, toward_negative or stochastic
    #[arg(long, value_name = "MODE", default_value_t)]
    pub rounding: Rounding,
    /// The seed of stochastic rounding
    #[arg(long, value_name = "N", default_value_t)]
    pub seed: u64,
    /// What a value out of range becomes: ieee, nan, saturate, clamp, wrap or error
    #[arg(long, value_name = "POLICY")]
    pub overflow: Option<Overflow>,
    /// Another element format for the scheme, such as e5m2
    #[arg(long, value_name = "FORMAT")]
    pub element: Option<Format>,
    /// Another block shape for the scheme, such as 1x64, 64x64 or 1xall
    #[arg(long, value_name = "ROWSxCOLS")]
    pub block: Option<Block>,
    /// Another kind of scale: floor, ceil, even or rceil (e8m0 rules), f32, pow2, nvfp4, bf16, f16, bf16+zero or f16+zero
    #[arg(long, value_name = "RULE")]
    pub scale_rule: Option<Scale>,
}

impl TargetOptions {
    /// `target` with these options. A scheme always clamps, so `--overflow` is left to the caller.
    pub fn apply(self, target: Target) -> Result<Target> {
        match target {
            Target::Cast(mut cast) => {
                if self.element.is_some() || self.block.is_some() || self.scale_rule.is_some() {
                    bail!(Usage(format!(
                        "--element, --block and --scale-rule refine a scheme, and {target} is a format"
                    )));
                }
                cast.overflow = self.overflow;
                if !cast.policy().applies_to(cast.format) {
                    bail!(Usage(format!(
                        "--overflow {} does not apply to {target}",
                        cast.policy()
                    )));
                }
                Ok(Target::Cast(cast.rounding(self.rounding).seed(self.seed)))
            }
            Target::Scheme(mut scheme) => {
                scheme.element = self.element.unwrap_or(scheme.element);
                scheme.block = self.block.unwrap_or(scheme.block);
                scheme.scale = self.scale_rule.unwrap_or(scheme.scale);
                scheme.check().map_err(|error| Usage(error.to_string()))?;
                Ok(Target::Scheme(scheme.rounding(self.rounding).seed(self.seed)))
            }
        }
    }
}
