/*
 * An empty library named libibverbs.so that depends on ours. With it preloaded,
 * dlopen("libibverbs.so") finds verbatim and not the system's development link.
 */
typedef int vb_alias_has_no_code;
