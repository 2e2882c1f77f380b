package output

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestSecretsFromVariables(t *testing.T) {
	got, err := KnownSecrets([]string{
		"NAMED=simple", "EMPTY=", "DB_PASSWORD=hunter2hunter2", "AWS_SECRET_ACCESS_KEY=/" + body(39),
		"USE_TOKEN=true", "POSTGRES_PASSWORD=postgres", "SSH_KEY=/home/u/.ssh/id_ed25519", "TOKEN_URL=" + body(20),
		"PUBLIC_KEY=" + body(21), "MAX_TOKEN=10000000", "PWD=/work/shop1", "CI_TOKEN=${CI_TOKEN}",
	}, []string{"NAMED", "EMPTY", "UNSET"}, nil)
	if want := []string{"/" + body(39), "hunter2hunter2", "simple"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := KnownSecrets([]string{"PIN=1234"}, []string{"PIN"}, nil); err == nil || strings.Contains(err.Error(), "1234") {
		t.Errorf("a value too short to redact gave %v", err)
	}
}

func TestSecretsFromFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	const probe = "open-sesame production localhost "
	for _, content := range []string{
		"open-sesame\n", "\ufeffopen-sesame\r\n", "other-value\nopen-sesame\n",
		"# localhost\r\nMODE=production\r\nexport DB_PASSWORD='open-sesame' # new\r\nAPI_KEY=\r\n",
		`{"host":"localhost","auth":{"password":"open\u002dsesame"}}`, "db:\n  host: localhost\n  password: open-sesame\n",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		found, err := KnownSecrets(nil, nil, []string{path})
		if got, _ := NewRedactor("1a2b", found).String(probe); err != nil || got != marker("secret")+" production localhost " {
			t.Errorf("%q: got %q, %v", content, got, err)
		}
	}
	if _, err := KnownSecrets(nil, nil, []string{path + ".missing"}); err == nil {
		t.Error("a missing file was accepted")
	}
}
