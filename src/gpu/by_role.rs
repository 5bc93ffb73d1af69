//! One value for each buffer that a kernel can bind.

use std::ops::{Index, IndexMut};

use crate::wgsl::Role;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ByRole<T> {
    pub input: T,
    pub output: T,
    pub scales: T,
    pub scratch: T,
    pub state: T,
}

impl<T> ByRole<T> {
    pub fn try_new<E>(make: impl FnMut(Role) -> Result<T, E>) -> Result<Self, E> {
        let [input, output, scales, scratch, state] = Role::ALL.map(make);
        Ok(Self {
            input: input?,
            output: output?,
            scales: scales?,
            scratch: scratch?,
            state: state?,
        })
    }
}

impl<T> Index<Role> for ByRole<T> {
    type Output = T;

    fn index(&self, role: Role) -> &T {
        match role {
            Role::Input => &self.input,
            Role::Output => &self.output,
            Role::Scales => &self.scales,
            Role::Scratch => &self.scratch,
            Role::State => &self.state,
        }
    }
}

impl<T> IndexMut<Role> for ByRole<T> {
    fn index_mut(&mut self, role: Role) -> &mut T {
        match role {
            Role::Input => &mut self.input,
            Role::Output => &mut self.output,
            Role::Scales => &mut self.scales,
            Role::Scratch => &mut self.scratch,
            Role::State => &mut self.state,
        }
    }
}
