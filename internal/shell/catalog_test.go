package shell

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/yamlfile"
)

func TestEveryBuiltinEntryLoadsAndNamesItsProgramsOnce(t *testing.T) {
	var whole map[string]*Program
	if err := yamlfile.Decode("programs", []byte(BuiltinSource()), &whole); err != nil {
		t.Fatal(err)
	}
	seen := map[string]bool{}
	for names, def := range whole {
		for _, tag := range def.tags(nil) {
			if !slices.Contains(Builtin().Tags(), tag) {
				t.Errorf("%s has the unlisted tag %s", names, tag)
			}
		}
		for name := range strings.FieldsSeq(names) {
			if seen[name] {
				t.Errorf("%s has two entries", name)
			}
			if seen[name] = true; Builtin().find(name) == nil {
				t.Errorf("%s does not load", name)
			}
		}
	}
	if len(seen) != len(Builtin().programs) {
		t.Errorf("the file names %d programs, the index %d", len(seen), len(Builtin().programs))
	}
}
