/* verbatim's native API. Link with `pkg-config --libs verbatim`; no launcher is needed. */
#ifndef VERBATIM_VERBATIM_H
#define VERBATIM_VERBATIM_H

#include <verbatim/endpoint.h>
#include <verbatim/mad.h>
#include <verbatim/request.h>

#endif
