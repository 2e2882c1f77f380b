// Package clickhouse holds the audit database's migrations.
package clickhouse

import (
	"embed"
	"strings"
)

// Migrations are applied in order of name. A statement ends with a semicolon at the end of a line,
// and must be safe to repeat, since several dispatchers may start at once.
//
//go:embed *.sql
var Migrations embed.FS

// Statements returns those of one of the migrations.
func Statements(name string) []string {
	text, _ := Migrations.ReadFile(name) // an unknown name has none
	statements := strings.Split(string(text), ";\n")
	return statements[:len(statements)-1]
}
