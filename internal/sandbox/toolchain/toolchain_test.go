//go:build unix

package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// A file is "name", "name*" if executable, or "name>target" for a symlink. All are in the home.
func TestDiscover(t *testing.T) {
	for name, c := range map[string]struct{ path, shown, unseen, env string }{
		"rustup": {".cargo/bin", ".cargo/bin/rustup* .cargo/bin/cargo>rustup .rustup/toolchains/x/bin/rustc* .rustup/settings.toml",
			".cargo/credentials.toml .cargo/config.toml", "RUSTUP_HOME"},
		"go": {"sdk/go/bin", "sdk/go/bin/go* sdk/go/pkg/tool/x sdk/go/src/runtime/x go/pkg/mod/m/go.mod",
			"go/src/private/x go/pkg/mod/cache/vcs/x/config .netrc", "GOMODCACHE"},
		"nvm": {".nvm/v1/bin", ".nvm/v1/bin/node* .nvm/v1/lib/node_modules/npm/cli*", ".nvm/v1/etc/npmrc .npmrc", ""},
		"pyenv": {".pyenv/shims", ".pyenv/shims/python* .pyenv/libexec/pyenv* .pyenv/versions/3/bin/python* .pyenv/version",
			".pyenv/.git/config", ""},
		"pipx and pip": {".local/bin", ".local/bin/tool>../share/pipx/tool/bin/tool .local/share/pipx/tool/bin/tool* " +
			".local/share/pipx/tool/lib/python3.9/x .local/share/pipx/tool/pyvenv.cfg .local/lib/python3.9/x",
			".local/share/keyrings/login .local/state/x", "PYTHONUSERBASE"},
		"conda":         {"conda/bin", "conda/bin/python* conda/lib/x conda/ssl/cert.pem", "conda/conda-meta/state conda/.condarc conda/etc/x", ""},
		"jdk":           {".sdkman/current/bin", ".sdkman/current>17 .sdkman/17/bin/java* .sdkman/17/release .sdkman/17/lib/modules", ".sdkman/etc/config", ""},
		"project":       {"shop/bin", "shop/bin/deploy*", "shop/.env shop/lib/x shop/bin/.env", ""},
		"project root":  {"shop", "shop/run*", "shop/.env* shop/config.yaml", ""},
		"home itself":   {". ..", "", "script* .ssh/key", ""},
		"linked script": {"bin", "bin/tool>../dotfiles/tool dotfiles/tool*", "dotfiles/token", ""},
		"virtualenv": {"shop/.venv/bin", "shop/.venv/lib/python3.9/x shop/.venv/bin/python>../../../py/bin/python py/bin/python* py/lib/python3.9/os.py " +
			"shop/.venv/include>../../.ssh shop/.venv/bin/planted>../../../deploy.sh", ".ssh/key deploy.sh*", ""},
		"planted entry": {"shop/bin", "shop/bin>../other/bin", "other/bin/deploy*", ""},
	} {
		t.Run(name, func(t *testing.T) {
			home, err := filepath.EvalSymlinks(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			want := map[string]bool{}
			for i, file := range strings.Fields(c.shown + " " + c.unseen) {
				want[create(t, home, file)] = i < len(strings.Fields(c.shown))
			}
			set := Discover([]string{"HOME=" + home, "PATH=relative:" + home + "/" + strings.ReplaceAll(c.path, " ", ":"+home+"/")})
			for path, shown := range want {
				if got := pathset.Covers(set.Entries, path) && !pathset.Within(path, set.Secrets...); got != shown {
					t.Errorf("%s shown: %t", path, got)
				}
			}
			if c.env != "" && set.Env[c.env] == "" || slices.Contains(set.Path, "relative") {
				t.Errorf("environment %v, PATH %v", set.Env, set.Path)
			}
		})
	}
}

func create(t *testing.T, home, file string) string {
	file, target, link := strings.Cut(file, ">")
	file, executable := strings.CutSuffix(file, "*")
	path := filepath.Join(home, file)
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	switch {
	case err != nil:
	case link:
		err = os.Symlink(target, path)
	case executable:
		err = os.WriteFile(path, nil, 0o755)
	default:
		err = os.WriteFile(path, nil, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}
