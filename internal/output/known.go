package output

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
)

const (
	// MinSecretLength is the shortest value that can be redacted without riddling ordinary text.
	MinSecretLength = 6
	// minGuessedLength is the same for values that nobody named as secret.
	minGuessedLength = 8
	maxSecretFile    = 256 << 10
)

// KnownSecrets gathers the values for [NewRedactor]: those of the named variables that are set,
// the secrets in files, and those of other variables whose name and value both look secret.
func KnownSecrets(environ, names, files []string) ([]string, error) {
	var secrets []string
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		value = strings.TrimSpace(value)
		switch named := slices.Contains(names, name); {
		case named && value != "" && len(value) < MinSecretLength:
			return nil, fmt.Errorf("secrets.env: %s has under %d bytes, too few to redact; lengthen it or take it off the list", name, MinSecretLength)
		case named && value != "", namesSecret(name) && looksLikeSecret([]byte(value)):
			secrets = append(secrets, value)
		}
	}
	for _, path := range files {
		found, err := fileSecrets(path)
		if err != nil {
			return nil, fmt.Errorf("secrets.files: %w", err)
		}
		secrets = append(secrets, found...)
	}
	slices.Sort(secrets)
	return slices.Compact(secrets), nil
}

// namesSecret goes by how the name ends, so that TOKEN_URL and PASSWORD_FILE do not count.
func namesSecret(name string) bool {
	name = "_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	return !strings.Contains(name, "PUBLIC") && slices.ContainsFunc(
		[]string{"SECRET", "TOKEN", "PASSWORD", "PASSWD", "PASSPHRASE", "_PASS", "_KEY", "APIKEY", "_KEY_BASE", "CREDENTIALS", "_PAT"},
		func(ending string) bool { return strings.HasSuffix(name, ending) })
}

// looksLikeSecret rules out what is short, a placeholder, a path, a URL, a plain word or a number.
func looksLikeSecret(value []byte) bool {
	const longestWord = 15
	if len(value) < minGuessedLength || isPlaceholder(value) || bytes.Contains(sample(value), []byte("://")) {
		return false
	}
	if bytes.IndexAny(value, "/~.") == 0 && !looksRandom(value) {
		return false
	}
	word := !slices.ContainsFunc(value, func(c byte) bool { return !isLetter(c) }) && !mixesCase(value[1:])
	number := !slices.ContainsFunc(value, func(c byte) bool { return !isDigit(c) })
	return len(value) > longestWord || !word && !number
}

// fileSecrets returns a file's bare values, and those of its settings that look secret.
func fileSecrets(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSecretFile {
		return nil, fmt.Errorf("%s is over the limit of %d KiB", path, maxSecretFile>>10)
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if len(text) < MinSecretLength {
		return nil, fmt.Errorf("%s has under %d bytes, too few to redact", path, MinSecretLength)
	}
	if strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
		return nil, fmt.Errorf("%s is in UTF-16; save it as UTF-8", path)
	}
	secrets := []string{text}
	if indented := jsontext.Value(text); indented.Indent() == nil {
		text = string(indented) // one setting a line
	}
	for line := range strings.Lines(text) {
		name, value := splitSetting(line)
		if secretSetting(name, []byte(value)) {
			secrets = append(secrets, value)
		}
	}
	return secrets, nil
}

func secretSetting(name string, value []byte) bool {
	switch {
	case name == "":
		return len(value) >= minGuessedLength
	case !namesSecret(name):
		return looksLikeSecret(value) && looksRandom(value)
	case len(value) < minGuessedLength:
		return len(value) >= MinSecretLength && mixesLettersAndDigits(value)
	default:
		return looksLikeSecret(value)
	}
}

// splitSetting reads a line of a .env, INI, YAML or JSON file. A line that is one bare word has
// only a value.
func splitSetting(line string) (name, value string) {
	line = strings.TrimPrefix(strings.TrimSpace(line), "export ")
	if strings.IndexAny(line, "#[") == 0 || strings.HasPrefix(line, pemDashes) {
		return "", ""
	}
	cut := strings.IndexAny(strings.TrimRight(line, "="), "=:")
	if cut < 0 {
		if strings.ContainsAny(line, " \t") || namesSecret(strings.TrimSuffix(line, "=")) {
			return "", ""
		}
		return "", line
	}
	name, value = strings.Trim(line[:cut], "\"' \t"), strings.TrimSpace(line[cut+1:])
	if quoted, err := jsontext.NewDecoder(strings.NewReader(value)).ReadToken(); err == nil && quoted.Kind() == '"' {
		return name, quoted.String()
	}
	value, _, _ = strings.Cut(value, " #")
	return name, strings.Trim(value, "\"' \t")
}

func knownRules(secrets []string) []rule {
	var forms []string
	for _, secret := range secrets {
		if len(secret) < MinSecretLength {
			continue
		}
		forms = append(forms, Encodings(secret)...)
		// Diffs and logs put a prefix before each line.
		for line := range strings.Lines(secret) {
			if name, value := splitSetting(line); name == "" && len(value) >= minKeyLine {
				forms = append(forms, value)
			}
		}
	}
	slices.Sort(forms)
	var rules []rule
	for _, form := range slices.Compact(forms) {
		// A long value is found in overlapping pieces, which share one marker.
		for ; len(form) > maxToken; form = form[maxToken/2:] {
			rules = append(rules, literalRule(form[:maxToken]))
		}
		rules = append(rules, literalRule(form))
	}
	return rules
}

func literalRule(text string) rule {
	return rule{text, "secret", func(s *scanner, i int) int {
		if s.start = i; s.has(i, text) {
			return i + len(text)
		}
		return 0
	}}
}

// Encodings returns secret as it is and as it appears in JSON, URLs, hex and base64.
func Encodings(secret string) []string {
	quoted, _ := jsontext.AppendQuote(nil, secret) // bytes that are not UTF-8 become U+FFFD, as in other encoders
	escaped, query := string(quoted[1:len(quoted)-1]), url.QueryEscape(secret)
	forms := []string{
		secret, escaped, strings.NewReplacer("<", `\u003c`, ">", `\u003e`, "&", `\u0026`).Replace(escaped),
		strings.ReplaceAll(escaped, "/", `\/`), query, strings.ReplaceAll(query, "+", "%20"), url.PathEscape(secret),
		hex.EncodeToString([]byte(secret)),
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		forms = append(forms, encoding.EncodeToString([]byte(secret)), encoding.EncodeToString([]byte(secret+"\n")))
		// Within a longer text, the secret starts at one of three offsets, and shares its first
		// and last characters with its neighbours.
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), secret...))
			forms = append(forms, encoded[(offset*8+5)/6:(offset+len(secret))*8/6])
		}
	}
	return forms
}
