// Package schemas holds the JSON Schemas of Sluice's messages, and the OpenAPI file of its HTTP API.
package schemas

import "embed"

// Files is what a dispatcher serves under /schemas.
//
//go:embed *.json
var Files embed.FS
