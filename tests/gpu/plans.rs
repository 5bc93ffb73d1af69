//! Exported plans, run without `prepare`.

use narrowcast::selftest::Case;
use narrowcast::wgsl::{Options, Plan, Role};
use narrowcast::{Cast, Format, Operation, Scheme, Shape};

use crate::rig::{CANARY, buffer, dispatch, gpus, read};

/// Some drivers drop a stray store and others misplace it. With bindings far larger than the plan
/// asks for, every driver performs it.
#[test]
fn no_kernel_stores_past_its_range() {
    const SPARE: u64 = 1 << 16;
    let (bf16, fp6) = (Format::BFLOAT16, Cast::to(Format::FLOAT6_E2M3FN));
    for gpu in gpus() {
        for operation in [
            Operation::convert(fp6, Format::FLOAT32, 33),
            Operation::convert(Cast::to(bf16), fp6.format, 49),
            Operation::quantize(Scheme::MXFP4, bf16, Shape::new(3, 96)),
            Operation::quantize(Scheme::NVFP4, bf16, Shape::new(3, 37)),
            Operation::quantize(Scheme::FP8_BLOCK, bf16, Shape::new(130, 160)),
            Operation::quantize(Scheme::INT4_GROUP, bf16, Shape::new(3, 128)),
            Operation::dequantize(Scheme::FP8_ROW, bf16, Shape::new(3, 37)),
        ] {
            let (case, plan) = (
                Case::new(operation, 2).unwrap(),
                Plan::new(operation, Options::default()).unwrap(),
            );
            let roles = Role::ALL;
            let start = |role| if role == Role::Input { case.input() } else { &[] };
            let buffers = roles.map(|role| buffer(&gpu, start(role), plan.bytes(role) + SPARE));
            for step in &plan.dispatches {
                let parameters = buffer(&gpu, bytemuck::cast_slice(step.parameters()), 0);
                let mut bindings = vec![(0, &parameters, 0)];
                bindings.extend(
                    step.bindings
                        .iter()
                        .map(|b| (b.role as u32, &buffers[b.role as usize - 1], b.range.start)),
                );
                dispatch(&gpu, &step.kernel.source(), &bindings, step.workgroups);
            }
            for (role, buffer) in roles.into_iter().zip(&buffers) {
                let bytes = read(&gpu, buffer);
                let (used, spare) = bytes.split_at(plan.bytes(role) as usize);
                assert!(spare.iter().all(|&byte| byte == CANARY), "{operation}: {role:?}");
                assert!(role != Role::Output || !used.ends_with(&[CANARY; 4]), "{operation}");
            }
        }
    }
}
