package policy

import "strings"

// gitSetting is one line of a git config. The key's section and name are in lower case.
type gitSetting struct{ key, value string }

// maxGitSection bounds a section's name, which is repeated in each of its keys.
const maxGitSection = 1024

// parseGitConfig reads a config as git does. It reports false for what git would refuse.
func parseGitConfig(text string) (settings []gitSetting, ok bool) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	section := ""
	for {
		text = strings.TrimLeft(text, " \t\n\r")
		switch {
		case text == "":
			return settings, true
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			if section, text, ok = gitSection(text[1:]); !ok || len(section) > maxGitSection {
				return settings, false
			}
		default:
			name, rest := gitName(text, "-")
			value := "true"
			rest, assigned := strings.CutPrefix(strings.TrimLeft(rest, " \t"), "=")
			if ok = rest == "" || rest[0] == '\n'; assigned {
				value, rest, ok = gitValue(rest)
			}
			if !ok || name == "" {
				return settings, false
			}
			settings, text = append(settings, gitSetting{section + "." + name, value}), rest
		}
	}
}

func gitName(text, punctuation string) (name, rest string) {
	rest = strings.TrimLeft(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"+punctuation)
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

// gitSection reads `name]` or `name "subsection"]`.
func gitSection(text string) (section, rest string, ok bool) {
	section, text = gitName(text, "-.")
	if rest, ok = strings.CutPrefix(text, "]"); ok {
		return section, rest, section != ""
	}
	if text, ok = strings.CutPrefix(strings.TrimLeft(text, " \t"), `"`); !ok {
		return "", "", false
	}
	var subsection []byte
	for i := 0; i < len(text) && text[i] != '\n'; i++ {
		if text[i] == '"' {
			rest, ok = strings.CutPrefix(text[i+1:], "]")
			return section + "." + string(subsection), rest, ok
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		subsection = append(subsection, text[i])
	}
	return "", "", false
}

func gitValue(text string) (value, rest string, ok bool) {
	var out []byte
	quoted, kept := false, 0
	for text = strings.TrimLeft(text, " \t"); text != "" && text[0] != '\n'; text = text[1:] {
		switch c := text[0]; {
		case c == '"':
			quoted = !quoted
		case (c == '#' || c == ';') && !quoted:
			return string(out[:kept]), text, true
		case c == '\\' && len(text) > 1:
			text = text[1:]
			if at := strings.IndexByte("ntb\\\"", text[0]); at >= 0 {
				out = append(out, "\n\t\b\\\""[at])
				kept = len(out)
			} else if text[0] != '\n' {
				return "", "", false
			}
		default:
			if out = append(out, c); quoted || c != ' ' && c != '\t' {
				kept = len(out)
			}
		}
	}
	return string(out[:kept]), text, !quoted
}
