"""Enum values of miopen/miopen.h, under its own names."""

miopenHalf = 0
miopenFloat = 1
miopenBFloat16 = 5

miopenTensorNDHWC = 8

miopenConvolutionAlgoGEMM = 0
miopenConvolutionAlgoDirect = 1
miopenConvolutionAlgoFFT = 2
miopenConvolutionAlgoWinograd = 3
miopenConvolutionAlgoImplicitGEMM = 5

MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC = 1
MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE = 3
miopenMathPedantic = 1
miopenConvolutionFindModeNormal = 1

miopenTuningPolicyDbUpdate = 2
miopenTuningPolicySearch = 3
miopenTuningPolicySearchDbUpdate = 4
miopenTuningPolicyDbClean = 5

miopenTensorOpAdd = 0
miopenTensorOpMul = 1

miopenActivationLOGISTIC = 1
miopenActivationCLIPPEDRELU = 7
miopenActivationLEAKYRELU = 8
miopenActivationELU = 9
