// Package filecopy turns copies into and out of a workspace into ordinary jobs, so that policy, the
// sandbox, undo and the audit all apply.
package filecopy

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/wire"
)

// word quotes a path for bash, so that no program takes it for an option.
func word(name string) string {
	if strings.HasPrefix(name, "-") {
		name = "./" + name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// In uploads a local file or folder, and fills in the job that writes it to dest or, if that is a
// folder or ends in a slash, into it.
func In(ctx context.Context, c *client.Client, source, dest string, in *wire.Intent) error {
	source, err := filepath.Abs(source)
	if err != nil {
		return err
	}
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	content, write := io.Reader(file), `cat > "$to"`
	if info.IsDir() {
		from, to := io.Pipe()
		defer from.Close()
		go func() { to.CloseWithError(archive(to, source)) }()
		content, write = from, `mkdir -p "$to" && tar -x -f - -C "$to"`
	} else if info.Mode()&0o100 != 0 {
		write += ` && chmod +x "$to"`
	}
	inside := path.Join(dest, filepath.Base(source))
	if dest == "" || strings.HasSuffix(dest, "/") {
		in.Command = fmt.Sprintf("to=%s; mkdir -p %s && %s", word(inside), word(path.Dir(inside)), write)
	} else {
		in.Command = fmt.Sprintf("if [ -d %s ]; then to=%s; else to=%[1]s; fi; mkdir -p %[3]s && %s", word(dest), word(inside), word(path.Dir(dest)), write)
	}
	in.Apply, in.Timeout = wire.ApplyOnSuccess, wire.MaxTimeout
	in.StdinObject, err = c.Upload(ctx, content)
	return err
}

func archive(w io.Writer, dir string) error {
	archive := tar.NewWriter(w)
	if err := archive.AddFS(os.DirFS(dir)); err != nil {
		return fmt.Errorf("read %s: %w", dir, err)
	}
	return archive.Close()
}
