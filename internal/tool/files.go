package tool

import (
	"cmp"
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/sluice/sluice/wire"
)

// The file tools are bash and coreutils, so they work in any image, and policy reads their paths as
// it reads any command's. Content travels on standard input.
var (
	//go:embed edit_file.bash
	editScript string
	//go:embed list_files.bash
	listScript string
)

const (
	maxPathBytes = 4096
	// shortFile is the size up to which bash reads a file faster than it starts cat.
	shortFile = 12 << 10
)

type fileArguments struct {
	Path       string `json:"path"`
	StartLine  int    `json:"start_line"`
	EndLine    int    `json:"end_line"`
	Content    string `json:"content"`
	OldText    string `json:"old_text"`
	NewText    string `json:"new_text"`
	ReplaceAll bool   `json:"replace_all"`
	Depth      int    `json:"depth"`
	Pattern    string `json:"pattern"`
}

func asCommand(call wire.Intent, arguments jsontext.Value, build func(fileArguments) (command, stdin string, err error)) (wire.Intent, error) {
	var a fileArguments
	if err := json.Unmarshal(arguments, &a); err != nil {
		return call, err
	}
	if text := a.Path + a.Pattern; len(text) > maxPathBytes || strings.Contains(text, "\x00") {
		return call, fmt.Errorf("a path has at most %d bytes, and no NUL character", maxPathBytes)
	}
	in := call
	if in.Action = wire.ActionExecute; in.Apply != wire.ApplyNever {
		in.Apply = wire.ApplyOnSuccess
	}
	var err error
	in.Command, in.Stdin, err = build(a)
	return in, err
}

var errNoPath = errors.New(`"path" must end in the name of a file`)

// word quotes any text without a NUL for bash.
func word(text string) string {
	text = strings.ReplaceAll(text, "'", `'\''`)
	return "'" + strings.ReplaceAll(text, "\r", `'$'\r''`) + "'"
}

// pathWord is [word] for a path, which may start at the home folder and is never an option.
func pathWord(name string) string {
	switch {
	case name == "~" || strings.HasPrefix(name, "~/"):
		return `"$HOME"` + word(name[1:])
	case strings.HasPrefix(name, "-"):
		return word("./" + name)
	}
	return word(name)
}

// needFile ends the command unless $file is a regular file. A FIFO or a device would never end.
const needFile = `[[ -f $file ]] || { [[ -e $file ]] && why='is not a regular file' || why='does not exist'; ` +
	`printf '%s %s; list_files shows what a folder holds\n' "$file" "$why" >&2; exit 1; }` + "\n"

func readFile(a fileArguments) (command, stdin string, err error) {
	command = "export LC_ALL=C; file=" + pathWord(a.Path) + "\n" + needFile
	start := max(a.StartLine, 1)
	switch {
	case a.Path == "":
		return "", "", errNoPath
	case a.EndLine != 0 && a.EndLine < start:
		return "", "", fmt.Errorf(`"end_line" is %d, which is before "start_line"; both count from the top of the file`, a.EndLine)
	case a.EndLine != 0:
		return command + fmt.Sprintf(`{ head -n %d | tail -n +%d; } <"$file"`, a.EndLine, start), "", nil
	case start > 1:
		return command + fmt.Sprintf(`exec tail -n +%d <"$file"`, start), "", nil
	}
	// Read succeeds if it stops before the end, at the count or at a NUL. Then cat starts over.
	return command + fmt.Sprintf(`{ IFS= read -rd '' -n %d text && exec cat <"$file"; printf %%s "$text"; } <"$file"`, shortFile), "", nil
}

func writeFile(a fileArguments) (command, stdin string, err error) {
	folder, name := path.Split(a.Path)
	if name == "" {
		return "", "", errNoPath
	}
	if folder != "" {
		command = fmt.Sprintf("[[ -d %s ]] || mkdir -p %[1]s || exit\n", pathWord(folder))
	}
	return command + "exec cat >" + pathWord(a.Path), a.Content, nil
}

func editFile(a fileArguments) (command, stdin string, err error) {
	both := a.OldText + a.NewText
	switch {
	case a.Path == "":
		return "", "", errNoPath
	case a.OldText == "":
		return "", "", errors.New(`"old_text" is empty; give the text to replace, or use write_file to make a file`)
	case a.OldText == a.NewText:
		return "", "", errors.New(`"old_text" and "new_text" are the same, so nothing would change`)
	case strings.Contains(both, "\x00"):
		return "", "", errors.New("edit_file takes text, which has no NUL character")
	}
	// Models write LF whatever the file has. One that writes CR means exactly what it says.
	texts := []string{a.OldText, a.NewText, a.OldText, a.NewText, ""}
	if !strings.Contains(both, "\r") {
		texts[2], texts[3] = strings.ReplaceAll(a.OldText, "\n", "\r\n"), strings.ReplaceAll(a.NewText, "\n", "\r\n")
	}
	return fmt.Sprintf("file=%s all=%t\n%s%s", pathWord(a.Path), a.ReplaceAll, needFile, editScript), strings.Join(texts, "\x00"), nil
}

func listFiles(a fileArguments) (command, stdin string, err error) {
	const everyLevel = 64
	if strings.Contains(strings.TrimPrefix(a.Pattern, "**/"), "/") {
		return "", "", errors.New(`"pattern" is for names, such as *.go; put the folder in "path"`)
	}
	if a.Depth == 0 && a.Pattern != "" {
		a.Depth = everyLevel
	}
	return fmt.Sprintf("top=%s depth=%d pattern=%s\n%s", pathWord(cmp.Or(a.Path, ".")), max(a.Depth, 1),
		word(cmp.Or(strings.TrimPrefix(a.Pattern, "**/"), "*")), listScript), "", nil
}
