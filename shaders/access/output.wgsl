// The output's binding. It is atomic where neighbouring units share words.

#if SHARES_WORDS
@group(0) @binding(2) var<storage, read_write> output: array<atomic<u32>>;
#else
@group(0) @binding(2) var<storage, read_write> output: array<$OUTPUT_ITEM>;
#end
