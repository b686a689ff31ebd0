// The encoding that an HTML file declares for itself.
#pragma once

#include "text/documents/html_tags.h"

// Where a meta tag or an XML declaration names an encoding. Empty for any other tag.
Range html_declared_encoding(const Document *, const Tag *);
