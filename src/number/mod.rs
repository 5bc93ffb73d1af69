//! Single numbers: scalar types, the properties of formats, and exact values.
