// Package clickhouse holds the audit database's migrations.
package clickhouse

import "embed"

// Migrations are applied in order of name. A statement ends with a semicolon at the end of a line,
// and must be safe to repeat, since several dispatchers may start at once.
//
//go:embed *.sql
var Migrations embed.FS
