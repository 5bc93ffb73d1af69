//! A plan as JSON, for JavaScript and other languages.

use serde_json::{Value, json};

use super::dispatch::{Binding, Dispatch};
use super::kernel::{Kernel, Role};
use super::plan::Plan;

impl Plan {
    /// The plan as `narrowcast wgsl --json` prints it: `kernels`, `buffers` and `dispatches`.
    pub fn to_json(&self) -> Value {
        let kernels = self.kernels();
        let dispatch = |dispatch: &Dispatch| {
            json!({
                "kernel": kernels.iter().position(|kernel| *kernel == dispatch.kernel),
                "workgroups": dispatch.workgroups,
                "parameters": dispatch.parameters(),
                "bindings": dispatch.bindings.iter().map(binding).collect::<Value>(),
            })
        };
        let used = Role::ALL.into_iter().filter(|&role| self.bytes(role) > 0);
        json!({
            "kernels": kernels.iter().map(kernel).collect::<Value>(),
            "buffers": used.map(|role| (role.name(), self.bytes(role))).collect::<Value>(),
            "dispatches": self.dispatches.iter().map(dispatch).collect::<Value>(),
        })
    }
}

fn kernel(kernel: &Kernel) -> Value {
    json!({
        "name": kernel.name(),
        "entry_point": kernel.entry_point(),
        "workgroup_size": kernel.workgroup_size(),
        "elements_per_invocation": kernel.elements_per_invocation(),
        "source": kernel.source(),
    })
}

fn binding(Binding { role, range, .. }: &Binding) -> Value {
    let size = range.end - range.start;
    json!({ "binding": *role as u32, "buffer": role.name(), "offset": range.start, "size": size })
}
