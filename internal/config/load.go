package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/yamlfile"
)

// Load reads the file at path over the defaults, then the SLUICE_* variables in environ over
// both. An empty path means $SLUICE_CONFIG, or else no file.
func Load(path string, environ []string) (*Config, error) {
	l := &loader{config: defaults(), env: map[string]string{}, overridden: map[string]bool{}}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		l.env[name] = value
	}
	if err := l.read(cmp.Or(path, l.env["SLUICE_CONFIG"])); err != nil {
		return nil, err
	}
	l.override(reflect.ValueOf(l.config).Elem(), "")
	l.resolvePaths()
	l.validate()
	if l.err != nil {
		return nil, l.err
	}
	for name := range l.config.Profiles {
		l.completeProfile(name)
	}
	return l.config, nil
}

// A loader names each setting by its key, such as "worker.slots", and keeps the first error.
type loader struct {
	config     *Config
	env        map[string]string
	source     *yamlfile.Source
	overridden map[string]bool
	err        error
}

func (l *loader) read(path string) (err error) {
	var data []byte
	if path != "" {
		if l.config.Path, err = l.absolute(path, ""); err != nil {
			return fmt.Errorf("config file: %w", err)
		}
		if data, err = yamlfile.Read(l.config.Path); err != nil {
			return fmt.Errorf("config file: %w", err)
		}
	}
	l.source, err = yamlfile.DecodeSource(cmp.Or(path, "configuration"), data, l.config)
	return err
}

// variable names the environment variable for key, or for the list that key is an item of.
func variable(key string) string {
	if list := strings.TrimRight(key, "0123456789"); strings.HasSuffix(list, ".") {
		key = list[:len(list)-1]
	}
	return "SLUICE_" + strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(key))
}

func (l *loader) fromEnv(key string) bool { return l.overridden[variable(key)] }

func (l *loader) isSet(key string) bool { return l.source.Has(key) || l.fromEnv(key) }

// fail blames the variable or the line that set key.
func (l *loader) fail(key, format string, args ...any) {
	switch {
	case l.err != nil:
	case l.fromEnv(key):
		l.err = fmt.Errorf("%s: %w", variable(key), fmt.Errorf(format, args...))
	default:
		l.err = l.source.Errorf(key, format, args...)
	}
}

func (l *loader) override(value reflect.Value, key string) {
	switch value.Kind() {
	case reflect.Struct:
		fields := yamlfile.Fields(value)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			l.override(fields[name], strings.TrimPrefix(key+"."+name, "."))
		}
	case reflect.Map:
		for name, stored := range value.Seq2() {
			entry := reflect.New(stored.Type()).Elem()
			entry.Set(stored)
			l.override(entry, key+"."+name.String())
			value.SetMapIndex(name, entry)
		}
	default:
		name := variable(key)
		if text := strings.TrimSpace(l.env[name]); text != "" {
			l.overridden[name] = true
			if err := setFromText(value, text); err != nil {
				l.fail(key, "%w", err)
			}
		}
	}
}

// setFromText sets a scalar, or a list from items with commas between them.
func setFromText(value reflect.Value, text string) error {
	if value.Kind() != reflect.Slice {
		return yamlfile.SetScalar(value, text)
	}
	items := strings.Split(text, ",")
	value.Set(reflect.MakeSlice(value.Type(), len(items), len(items)))
	for i, item := range items {
		if err := yamlfile.SetScalar(value.Index(i), strings.TrimSpace(item)); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) resolvePaths() {
	c := l.config
	if c.State == "" {
		c.State = "~/.local/state/sluice"
		if xdg := l.env["XDG_STATE_HOME"]; filepath.IsAbs(xdg) {
			c.State = filepath.Join(xdg, "sluice")
		}
	}
	optional := func(key string, path *string) {
		if *path != "" {
			l.resolvePath(key, path)
		}
	}
	list := func(key string, paths []string) {
		for i := range paths {
			l.resolvePath(fmt.Sprintf("%s.%d", key, i), &paths[i])
		}
	}
	l.resolvePath("state", &c.State)
	optional("policy", &c.Policy)
	optional("nats.context", &c.NATS.Context)
	optional("nats.credentials", &c.NATS.Credentials)
	optional("nats.ca", &c.NATS.CA)
	optional("nats.cert", &c.NATS.Cert)
	optional("nats.key", &c.NATS.Key)
	optional("dispatcher.webhook.secret_file", &c.Dispatcher.Webhook.SecretFile)
	list("tools", c.Tools)
	list("secrets.files", c.Secrets.Files)
	for i := range c.Worker.Workspaces {
		l.resolvePath(fmt.Sprintf("worker.workspaces.%d.path", i), &c.Worker.Workspaces[i].Path)
	}
	for name, profile := range c.Profiles {
		list("profiles."+name+".read_only", profile.ReadOnly)
	}
}

func (l *loader) resolvePath(key string, path *string) {
	if *path == "" {
		l.fail(key, `a path is required (write "~" in quotes)`)
		return
	}
	base := filepath.Dir(l.config.Path)
	if l.fromEnv(key) {
		base = ""
	} else if strings.HasPrefix(*path, "$") {
		l.fail(key, "variables are not expanded in %q; write the path out, or start it with ~/", *path)
	}
	var err error
	if *path, err = l.absolute(*path, base); err != nil {
		l.fail(key, "%w", err)
	}
}

// absolute resolves path against base, or the current folder if base is empty.
func (l *loader) absolute(path, base string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~"); ok {
		if rest != "" && !os.IsPathSeparator(rest[0]) {
			return "", fmt.Errorf("only ~/ is expanded; write %q out", path)
		}
		processHome, _ := os.UserHomeDir()
		home := cmp.Or(l.env["HOME"], processHome)
		if home == "" {
			return "", fmt.Errorf("%q needs a home folder; set HOME or give an absolute path", path)
		}
		path = filepath.Join(home, rest)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(base, path)
	}
	return filepath.Abs(path)
}
