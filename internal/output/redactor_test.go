package output

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"encoding/pem"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/nats-io/nkeys"
	"pgregory.net/rapid"
)

const knownValue = `c0rrect "horse"/b&ttery?`

var testRedactor = sync.OnceValue(func() *Redactor { return NewRedactor("1a2b", []string{knownValue, "abcabcab", "", "no"}) })

func marker(kind string) string { return "[redacted:1a2b:" + kind + "]" }

// body returns n letters and digits that look generated.
func body(n int) string { return strings.Repeat("q7Zr2Kx9Lm4Tb8Vw", n/16+1)[:n] }

func pemKey(label string, size int) string {
	der := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(der)
	return strings.TrimSpace(string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})))
}

// secrets maps whole secrets to their kinds.
func secrets() map[string]string {
	user, _ := nkeys.FromRawSeed(nkeys.PrefixByteUser, []byte(body(32)))
	seed, _ := user.Seed()
	der, _ := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed([]byte(body(32))))
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	part := base64.RawURLEncoding.EncodeToString
	all := map[string]string{
		knownValue: "secret", url.QueryEscape(knownValue): "secret", base64.StdEncoding.EncodeToString([]byte(knownValue + "\n")): "secret",
		string(seed): "nats-seed", "AKIA" + strings.ToUpper(body(16)): "aws-key-id",
		part([]byte(`{"alg":"HS256"}`)) + "." + part([]byte(`{"sub":"1"}`)) + "." + body(43): "jwt",
	}
	for _, key := range []string{string(key[:len(key)-1]), base64.StdEncoding.EncodeToString(key), pemKey("RSA PRIVATE KEY", 1190), pemKey("PGP PRIVATE KEY BLOCK", 200)} {
		all[key] = "private-key"
	}
	for _, c := range []struct {
		kind, prefix string
		size         int
	}{
		{"github-token", "ghp_", 36}, {"github-token", "github_pat_", 82}, {"gitlab-token", "glpat-", 20}, {"google-key", "AIza", 35},
		{"slack-token", "xoxb-", 50}, {"stripe-key", "sk_live_", 24}, {"openai-key", "sk-proj-", 156}, {"openai-key", "sk-", 48},
		{"anthropic-key", "sk-ant-api03-", 95}, {"npm-token", "npm_", 36}, {"pypi-token", "pypi-AgE", 150}, {"huggingface-token", "hf_", 34},
		{"api-key", "sk-or-v1-", 64}, {"vault-token", "hvs.", 90},
	} {
		all[c.prefix+body(c.size)] = c.kind
	}
	return all
}

// inContext maps texts to what they become.
func inContext() map[string]string {
	key := pemKey("EC PRIVATE KEY", 120)
	prefixed := func(prefix string) string { return prefix + strings.ReplaceAll(key, "\n", "\n"+prefix) + "\nnext" }
	cases := map[string]string{
		prefixed("+"): "+" + marker("private-key") + "\nnext", prefixed("-"): "-" + marker("private-key") + "\nnext",
		prefixed("keys/id.pem:12: "):          "keys/id.pem:12: " + marker("private-key") + "\nnext",
		strings.ReplaceAll(key, "\n", "\r\n"): marker("private-key"),
		strings.Replace(key, "\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n", 1): marker("private-key"),
		key[:110] + "\nDone\n":                  marker("private-key") + "\nDone\n",
		"xxghp_" + body(36):                     "xx" + marker("github-token"),
		"GITHUB_TOKEN=ghp_" + body(36):          "GITHUB_TOKEN=" + marker("github-token"),
		"https://ghp_" + body(36) + ":pw1@host": "https://" + marker("github-token") + ":" + marker("url-password") + "@host",
		"abcabcabcab!":                          marker("secret") + "!",
	}
	for _, c := range [][4]string{
		{"postgres://app:", "p@ss%20word", "@db:5432/x", "url-password"},
		{`"redis:\/\/:`, "hunter2", `@db"`, "url-password"},
		{"aws_secret_access_key = ", body(20) + "/" + body(19), "\n", "aws-secret"},
		{`{\"SecretAccessKey\": \"`, body(40), `\"}`, "aws-secret"},
		{"> Authorization: Bearer ", body(12), "\r\n", "authorization"},
		{`"authorization":["Basic `, base64.StdEncoding.EncodeToString([]byte("user:pass")), `"]`, "authorization"},
		{"X-Api-Key: ", body(32), "", "api-key"},
		{"export DB_PASSWORD='", "hunter2;hunter2", "'", "secret"},
		{`"env": {"DB_PASSWORD": "`, "hunter2hunter2", `"}`, "secret"},
		{"DB_PASSWORD=", "hunter2hunter2", ";make", "secret"},
	} {
		cases[c[0]+c[1]+c[2]] = c[0] + marker(c[3]) + c[2]
	}
	return cases
}

var ordinary = []string{
	`password = request.form["password"]`, `api_key = os.environ["OPENAI_API_KEY"]`, `accessToken := oauth2.StaticTokenSource(token)`,
	"Authorization: Bearer ${TOKEN}", `"Authorization": "Bearer " + token`, "Authorization: Bearer YOUR_API_TOKEN",
	"postgres://user:${DB_PASSWORD}@db", "https://%s:%s@host", "amqp://user:password@host", "https://u:$PASS@h", "http://localhost:8080/a@b",
	"ssh://git@host:22/x", "GITHUB_TOKEN=$(cat token2.txt)", "SECRET_KEY=/run/secrets/key1", "API_KEY=your-api-key-here", "USE_TOKEN=true",
	`if strings.HasPrefix(line, "` + pemBegin + `RSA PRIVATE KEY-----") { return parsePKCS1(line) }`, pemKey("CERTIFICATE", 200),
	"disk-usage-by-folder-and-owner-over-the-last-week", "sk-learn-compatible-estimators-for-time-series", "npm_config_registry", "no",
	"commit 3f786850e387550fdab836ed7e6dc881de23001b", "https://u:" + marker("url-password") + "@h", "é日本\xff\xe6\x97",
}

func TestSecretsAreFoundWhereverTheyStand(t *testing.T) {
	for secret, kind := range secrets() {
		for _, around := range [][2]string{{"", ""}, {"key ", ". Next\n"}, {`"a\n`, `\nb"`}, {"-", "\n"}, {"\x1b[1;31m", "\x1b[0m"}, {"?k%3D", "&"}} {
			got, count := testRedactor().String(around[0] + secret + around[1])
			if want := around[0] + marker(kind) + around[1]; got != want || count != 1 {
				t.Errorf("%q: got %q (%d), want %q", secret, got, count, want)
			}
		}
	}
	for text, want := range inContext() {
		if got, _ := testRedactor().String(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestOrdinaryTextStays(t *testing.T) {
	for _, text := range ordinary {
		if got, count := testRedactor().String(text); got != text || count != 0 {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestJSONStaysJSON(t *testing.T) {
	for _, text := range slices.Concat(slices.Collect(maps.Keys(secrets())), []string{pemKey("PRIVATE KEY", 300)[:200] + "\n"}) {
		raw, _ := json.Marshal(map[string]string{"command": "echo \"a\n" + text + "\""})
		got, count := testRedactor().String(string(raw))
		if !jsontext.Value(got).IsValid() || count != 1 || !strings.HasSuffix(got, `]\""}`) {
			t.Errorf("%s became %s", raw, got)
		}
	}
}

func TestKnownValueInsideBase64(t *testing.T) {
	for _, user := range []string{"a:", "ab:", "abc:"} {
		encoded := base64.StdEncoding.EncodeToString([]byte(user + knownValue + "!!"))
		if got, _ := testRedactor().String(encoded); len(got)-len(marker("secret")) > 12 || !strings.Contains(got, marker("secret")) {
			t.Errorf("%s became %s", encoded, got)
		}
	}
}

func TestLongKnownValue(t *testing.T) {
	value := strings.ReplaceAll(pemKey("DATA", 3*maxToken), "\n", " ")
	if got, _ := NewRedactor("1a2b", []string{value}).String("a" + value + "b"); got != "a"+marker("secret")+"b" {
		t.Errorf("got %.200q", got)
	}
}

// mixedText draws secrets, near misses and pieces of both.
func mixedText() *rapid.Generator[string] {
	fragment := rapid.SampledFrom(slices.Concat(slices.Sorted(maps.Keys(secrets())), slices.Sorted(maps.Keys(inContext())), ordinary))
	return rapid.Custom(func(t *rapid.T) (text string) {
		for range rapid.IntRange(1, 12).Draw(t, "parts") {
			part := fragment.Draw(t, "part")
			if rapid.Bool().Draw(t, "cut") {
				part = part[:rapid.IntRange(0, len(part)).Draw(t, "length")]
			}
			text += part + rapid.SampledFrom([]string{"", " ", "\n"}).Draw(t, "between")
		}
		return text
	})
}

func TestChunkingMakesNoDifference(t *testing.T) {
	texts := mixedText()
	rapid.Check(t, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		checkChunked(t, text, 1)
		checkChunked(t, text, rapid.IntRange(2, 200).Draw(t, "size"))
	})
}

func checkChunked(t rapid.TB, text string, size int) {
	want, count := testRedactor().String(text)
	var got bytes.Buffer
	w := testRedactor().Writer(&got)
	for chunk := range slices.Chunk([]byte(text), size) {
		_, _ = w.Write(chunk)
	}
	if err := w.Close(); err != nil || got.String() != want || w.Count() != count {
		t.Fatalf("in writes of %d: got %.2000q, %v, want %.2000q", size, got.String(), err, want)
	}
}

func FuzzChunking(f *testing.F) {
	for text := range inContext() {
		f.Add(text, uint8(0))
	}
	for text := range secrets() {
		f.Add(text, uint8(4))
	}
	f.Fuzz(func(t *testing.T, text string, size uint8) { checkChunked(t, text, int(size)+1) })
}

func TestOnlyPossibleSecretsAreHeld(t *testing.T) {
	for text, held := range map[string]string{
		"ok\n": "", "Building...": "", "50%\r": "", "Password: ": "", "Authorization: ": "", "see https://example.com/": "",
		"key ghp_abc": "ghp_abc", "x c0rr": "c0rr", "x://u:pw": "pw", "caf\xc3": "\xc3",
	} {
		var got strings.Builder
		_, _ = testRedactor().Writer(&got).Write([]byte(text))
		if got.String()+held != text {
			t.Errorf("%q: passed on %q", text, got.String())
		}
	}
}

var hostile = []string{"sk-", "ghs_", "eyJ-", "eyJaaaaaaaaaaaa.", "://a:", "TOKEN=", "bearer=", "-", pemBegin + "PRIVATE KEY-----", "abc"}

func TestHostileTextIsHeldWithinBounds(t *testing.T) {
	for _, unit := range hostile {
		text := strings.Repeat(unit, 2*reach/len(unit))
		checkChunked(t, text, 50000)
		w := testRedactor().Writer(io.Discard)
		if _, _ = io.WriteString(w, text); len(w.scan.data)-w.scan.resume > reach {
			t.Errorf("%q: %d bytes are undecided", unit, len(w.scan.data)-w.scan.resume)
		}
	}
}

func TestWriterReportsErrors(t *testing.T) {
	reader, writer := io.Pipe()
	reader.Close()
	w := testRedactor().Writer(writer)
	if _, err := w.Write([]byte("text\n")); !errors.Is(err, io.ErrClosedPipe) || !errors.Is(w.Close(), io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestHasMarker(t *testing.T) {
	r := testRedactor()
	for text, want := range map[string]bool{
		marker("jwt"): true, r.cutMarker(5): true, "[redacted:ffff:jwt]": false, "[redacted] [cut] 1a2b": false,
	} {
		for _, padding := range []int{0, 4100, 70000} {
			data := strings.Repeat(".", padding) + text
			whole, _ := r.ReaderHasMarker(iotest.DataErrReader(strings.NewReader(data)))
			bytewise, _ := r.ReaderHasMarker(iotest.OneByteReader(strings.NewReader(data)))
			if r.HasMarker([]byte(data)) != want || whole != want || bytewise != want {
				t.Errorf("%q after %d bytes: want %v", text, padding, want)
			}
		}
	}
	if _, err := r.ReaderHasMarker(iotest.ErrReader(os.ErrPermission)); !errors.Is(err, os.ErrPermission) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkRedact(b *testing.B) {
	source, err := os.ReadFile("scanner.go")
	if err != nil {
		b.Fatal(err)
	}
	run := func(name, unit string) {
		text := bytes.Repeat([]byte(unit), 1<<20/len(unit))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			w := testRedactor().Writer(io.Discard)
			for b.Loop() {
				_, _ = w.Write(text)
			}
		})
	}
	run("source", string(source))
	for _, unit := range hostile {
		run("hostile "+unit, unit)
	}
}
