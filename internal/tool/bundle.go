package tool

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	// partBytes keeps each stored piece of a file within one NATS message.
	partBytes = 512 << 10
	// The files are unpacked into /tmp, of which the strict profile has 64 MiB.
	maxBundleBytes = 48 << 20
	maxFiles       = 64
	toolDir        = "/tmp/tool"
)

// File is one of a tool's files.
type File struct {
	// Name is a relative path, with slashes.
	Name string `json:"name"`
	Size int    `json:"size"`
	// Parts has the SHA-256 of each piece of its content.
	Parts []string `json:"parts"`
}

// Parts lists the pieces that come before the arguments on the standard input of the tool's command.
func (d Definition) Parts() (parts []string) {
	for _, file := range d.Files {
		parts = append(parts, file.Parts...)
	}
	return parts
}

// IsPart reports whether data is the piece with this name.
func IsPart(name string, data []byte) bool { return digest(data) == name }

// script unpacks the tool's files from standard input, which every backend and image has, and leaves
// the rest of that to the executable.
func (d Definition) script() string {
	folders := map[string]bool{}
	var unpack, names strings.Builder
	for _, file := range d.Files {
		name := path.Join(toolDir, file.Name)
		folders[word(path.Dir(name))] = true
		fmt.Fprintf(&unpack, "dd of=%s bs=64K count=%d iflag=count_bytes,fullblock status=none &&\n", word(name), file.Size)
		names.WriteString(" " + word(name))
	}
	return fmt.Sprintf("mkdir -p %s &&\n%schmod +x%s &&\nexec %s", strings.Join(slices.Sorted(maps.Keys(folders)), " "),
		unpack.String(), names.String(), word(path.Join(toolDir, d.Files[0].Name)))
}
