package yamlfile

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"pgregory.net/rapid"
)

type item struct {
	Name string
	Size Size
}

type sample struct {
	Slots   int
	Sync    bool
	CPU     *float64
	Timeout Duration `yaml:"queue_timeout"`
	Items   []item
	ByName  map[string]item `yaml:"by_name"`
	Extra   any
	Hidden  string `yaml:"-"`
}

func TestDecodeReadsFilesAsSaved(t *testing.T) {
	const text = "slots: \"3\"\nsync:\ncpu: 1.5\nitems:\n- &a {name: 007, size: 1k}\n- {<<: *a, name: é}\nby_name:\n  x: {size: 2 GB}\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := sample{
		Slots: 3, Sync: true, CPU: new(1.5), Items: []item{{"007", KiB}, {"é", KiB}},
		ByName: map[string]item{"x": {"prior", 2e9}},
	}
	for name, data := range map[string]string{
		"clean": text, "BOM": "\ufeff" + text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16": string(wide), "markers": "---\n" + text + "---\n",
	} {
		got := sample{Sync: true, Items: make([]item, 5), ByName: map[string]item{"x": {Name: "prior"}}}
		if err := Decode("f", []byte(data), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	for _, empty := range []string{"", "\ufeff", "# nothing\n", "---\n"} {
		got := sample{Slots: 2}
		if err := Decode("f", []byte(empty), &got); err != nil || got.Slots != 2 {
			t.Errorf("%q: got %+v, %v", empty, got, err)
		}
	}
}

func TestDecodeErrors(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("extra:\n- &a0 [x, x]\n")
	for i := range 40 {
		fmt.Fprintf(&bomb, "- &a%d [*a%d, *a%d]\n", i+1, i, i)
	}
	for text, want := range map[string]string{
		"\nslot: 1":                     `f:2: unknown key "slot"; did you mean "slots"?`,
		"hidden: 1":                     `f:1: unknown key "hidden"; expected one of: by_name, cpu,`,
		"items:\n- naem: a":             `f:2: items.0: unknown key "naem"; did you mean "name"?`,
		"slots: 1\nslots: 2":            `f:2: key "slots" is already set on line 1`,
		"slots: 1\n---\nslots: 2":       "f:2: a second document",
		"slots: 1.5":                    `f:1: slots: expected a whole number, found "1.5"`,
		"slots: [1]":                    "f:1: slots: expected a single value, found a list",
		"sync: maybe":                   "f:1: sync: expected true or false",
		"cpu: nan":                      "f:1: cpu: expected a number",
		"items: a":                      "f:1: items: expected a list",
		"items:\n-\n":                   "f:2: items: an item is empty",
		"items:\n- name: !x y":          `f:2: items.0.name: YAML reads "!x" as a tag`,
		"queue_timeout: 30":             "f:1: queue_timeout: expected a duration",
		"just text":                     `f:1: expected "key: value" lines`,
		"by_name:\n\tx: 1":              "f:2: found character that cannot start any token; indent with spaces",
		"slots:\u00a01\nsync: true":     "f:2: mapping values are not allowed in this context; line 1 has a non-breaking space",
		"```yaml\nslots: 1\n```":        "f:1: found character that cannot start any token; remove the Markdown fence",
		"slots: 1\n# caf\xe9 x\n":       "f:2: ",
		"extra: &a [*a]":                "f:1: ",
		bomb.String():                   "f:1: with its aliases written out",
		strings.Repeat("#", MaxBytes+1): "f: the file is over the limit of 4MiB",
	} {
		if err := Decode("f", []byte(text), new(sample)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestSourceKnowsLines(t *testing.T) {
	source, err := DecodeSource("f", []byte("sync:\nitems:\n- name: a\n- name: b\n  size: 1"), new(sample))
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"items": "f:2: items: bad", "items.1.size": "f:5: items.1.size: bad",
		"items.0.size": "f:3: items.0.size: bad", "sync": "f: sync: bad",
	} {
		if got := source.Errorf(path, "bad").Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestUnits(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "4096": 4096, "512MiB": 512 * MiB, "2 GB": 2e9, "1g": GiB, "1.5Gi": 1536 * MiB, "10b": 10,
		"": -1, "MiB": -1, "-1": -1, "1.5": -1, "1,5G": -1, "5 bits": -1, "1gg": -1, "99999999TiB": -1,
	} {
		got := Size(-1)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want < 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
	for text, want := range map[string]time.Duration{
		"0": 0, "30s": 30 * time.Second, "5 m": 5 * time.Minute, "7d": 7 * day, "1d12h": 36 * time.Hour, "0.5D": 12 * time.Hour,
		"": -1, "30": -1, "-1s": -1, "d": -1, "1d-1h": -1, "999999d": -1,
	} {
		got := Duration(-1)
		if err := got.UnmarshalText([]byte(text)); got.Std() != want || (err != nil) != (want < 0) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestUnitsReadWhatTheyPrint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(0, 1e5).Draw(t, "n") * rapid.SampledFrom([]int64{1, 1e3, 1 << 20, 6e10, int64(day)}).Draw(t, "unit")
		var size Size
		var duration Duration
		if size.UnmarshalText([]byte(Size(n).String())) != nil || duration.UnmarshalText([]byte(Duration(n).String())) != nil ||
			size != Size(n) || duration != Duration(n) {
			t.Fatalf("%d came back as %v and %v", n, size, duration)
		}
	})
}
