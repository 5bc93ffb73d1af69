// The scheme of a kernel that quantizes, dequantizes or writes scales.

#import library/quantize

const SCHEME = $SCHEME;
