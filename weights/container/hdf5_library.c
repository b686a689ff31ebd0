#include "weights/container/hdf5_library.h"

hid_t hdf5_start(void) {
  H5dont_atexit();  // the handler crashes on a file that could not be closed, as on a full disk
  H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
  H5PLset_loading_state(0);
  hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && !H5_VERSION_GE(1, 11, 0))
  H5Pset_file_locking(access, false, true);
#endif
  return access;
}

// HDF5 has no 16-bit floats of its own before version 1.14, but lets us describe them.
static hid_t short_float(size_t exponent_bits) {
  size_t fraction_bits = 15 - exponent_bits;
  hid_t type = H5Tcopy(H5T_IEEE_F32LE);
  H5Tset_fields(type, 15, fraction_bits, exponent_bits, 0, fraction_bits);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, ((size_t)1 << (exponent_bits - 1)) - 1);
  return type;
}

static hid_t text(size_t length) {
  hid_t type = H5Tcopy(H5T_C_S1);
  H5Tset_size(type, length);
  H5Tset_strpad(type, H5T_STR_NULLPAD);
  H5Tset_cset(type, H5T_CSET_UTF8);
  return type;
}

hid_t hdf5_type(ElementKind kind, size_t width) {
  if (kind == ELEMENT_TEXT) return text(width);
  if (kind == ELEMENT_BFLOAT && width == 2) return short_float(8);
  if (kind == ELEMENT_FLOAT && width == 2) return short_float(5);
  if (kind == ELEMENT_FLOAT && width == 4) return H5Tcopy(H5T_IEEE_F32LE);
  if (kind == ELEMENT_FLOAT && width == 8) return H5Tcopy(H5T_IEEE_F64LE);
  const hid_t integers[2][4] = {{H5T_STD_U8LE, H5T_STD_U16LE, H5T_STD_U32LE, H5T_STD_U64LE},
                                {H5T_STD_I8LE, H5T_STD_I16LE, H5T_STD_I32LE, H5T_STD_I64LE}};
  for (int i = 0; i < 4 && (kind == ELEMENT_SIGNED || kind == ELEMENT_UNSIGNED); i++)
    if (width == (size_t)1 << i) return H5Tcopy(integers[kind == ELEMENT_SIGNED][i]);
  return -1;
}
