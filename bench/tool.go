//go:build linux

package main

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/stacktest"
	"github.com/sluice/sluice/wire"
)

var _ = topic("read-file", readFile)

func readFile(b *bench) {
	s := stacktest.Start(b, stacktest.Options{})
	const line = "\treturn fmt.Errorf(\"open the file: %w\", err)\n"
	for _, kib := range []int{2, 8, 24, 200} {
		name := fmt.Sprintf("f%d.go", kib)
		s.Write(name, strings.Repeat(line, kib<<10/len(line)))
		read := wire.Intent{Action: wire.ActionCallTool, Tool: "read_file", Arguments: jsontext.Value(`{"path": "` + name + `"}`)}
		times := race(200, refill, job(s, read), job(s, wire.Intent{Command: "cat " + name}))
		b.atMost(fmt.Sprintf("read_file, %d KiB", kib), times[0].median(), "cat", times[1].median(), 1)
	}
}
