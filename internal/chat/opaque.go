package chat

import (
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"
)

// The dispatcher redacts the strings of a conversation, and a random id or signature can look like
// a secret. Those must go back to the model intact, so they are stored in hex. Prose is left to be redacted.
const hexPrefix = "hex:"

// opaque is a string that survives storage unless it is prose.
type opaque string

func (o opaque) MarshalText() ([]byte, error) { return []byte(armour(string(o))), nil }

func (o *opaque) UnmarshalText(text []byte) error {
	*o = opaque(unarmour(string(text)))
	return nil
}

func armour(s string) string {
	if strings.ContainsAny(s, " \t\n") && !strings.HasPrefix(s, hexPrefix) {
		return s
	}
	return hexPrefix + hex.EncodeToString([]byte(s))
}

func unarmour(s string) string {
	if encoded, ok := strings.CutPrefix(s, hexPrefix); ok {
		if plain, err := hex.DecodeString(encoded); err == nil {
			return string(plain)
		}
	}
	return s
}

// members are the fields of a JSON object.
type members = map[string]jsontext.Value

// extras are fields of the model's own, such as its reasoning or a signature, which it expects back.
// Their strings are stored as [opaque] ones are.
type extras members

func (e extras) MarshalJSON() ([]byte, error) { return json.Marshal(mapStrings(e, armour)) }

func (e *extras) UnmarshalJSON(data []byte) error {
	var stored members
	err := json.Unmarshal(data, &stored)
	*e = mapStrings(stored, unarmour)
	return err
}

// mapStrings changes every string but the names of fields. The values are valid JSON.
func mapStrings(object members, change func(string) string) members {
	changed := make(members, len(object))
	for name, value := range object {
		var out strings.Builder
		decoder, encoder := jsontext.NewDecoder(strings.NewReader(string(value))), jsontext.NewEncoder(&out)
		for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
			kind, length := decoder.StackIndex(decoder.StackDepth())
			if isName := kind == '{' && length%2 == 1; token.Kind() == '"' && !isName {
				token = jsontext.String(strings.ToValidUTF8(change(token.String()), "\ufffd"))
			}
			_ = encoder.WriteToken(token) // what was read can be written
		}
		changed[name] = jsontext.Value(strings.TrimSpace(out.String()))
	}
	return changed
}
