package intent

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/egress/hostlist"
	"github.com/sluice/sluice/wire"
)

const maxScratch = 32

// readStrings takes a list, or one string by itself, and keeps what tidy makes of each.
func readStrings(value jsontext.Value, into *[]string, example string, tidy func(string) (string, error)) error {
	decoder := jsontext.NewDecoder(bytes.NewReader(value), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	if value.Kind() == '[' {
		if _, err := decoder.ReadToken(); err != nil {
			return err
		}
	}
	for decoder.PeekKind() == '"' {
		token, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		item, err := tidy(token.String())
		if err != nil {
			return err
		}
		*into = append(*into, item)
	}
	if kind := decoder.PeekKind(); kind != ']' && kind != jsontext.KindInvalid {
		return fmt.Errorf("expected a list of strings, such as [%q]", example)
	}
	return nil
}

func readScratch(value jsontext.Value, into *[]string) error {
	return readStrings(value, into, ".cache", func(text string) (string, error) {
		folder := path.Clean(text)
		if len(*into) == maxScratch {
			return "", fmt.Errorf("expected at most %d folders", maxScratch)
		}
		if !fs.ValidPath(folder) || folder == "." {
			return "", fmt.Errorf(`expected a folder below "working_dir", such as ".cache", found %s`, quote(text))
		}
		return folder, checkNoNUL(folder)
	})
}

func readHosts(value jsontext.Value, into *[]string) error {
	return readStrings(value, into, "example.com", func(text string) (string, error) {
		host := strings.ToLower(strings.TrimSpace(text))
		if _, isService := hostlist.Service(host); !isService && !validHost(host) {
			return "", fmt.Errorf(`expected a host such as "example.com" or "example.com:8443", with no scheme or path, found %s`, quote(text))
		}
		return host, nil
	})
}

// validHost accepts an address, a name or *.name, with or without a port.
func validHost(host string) bool {
	const maxName, maxLabel = 253, 63
	if name, port, err := net.SplitHostPort(host); err == nil {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return false
		}
		host = name
	}
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Zone() == ""
	}
	for label := range strings.SplitSeq(strings.TrimPrefix(host, "*."), ".") {
		if !wire.ValidName(label) || len(label) > maxLabel || label[0] == '-' {
			return false
		}
	}
	return len(host) <= maxName
}

// readArguments takes an object, or one inside a string, as chat APIs give it.
func readArguments(value jsontext.Value, into *jsontext.Value) error {
	if text := ""; readString(value, &text) == nil {
		value = jsontext.Value(text)
	}
	if value = value.Clone(); value.Kind() != '{' {
		return errors.New(`expected an object such as {"path": "README.md"}`)
	}
	if value.Compact(jsontext.AllowDuplicateNames(false), jsontext.AllowInvalidUTF8(false)) != nil {
		return errors.New("expected one JSON object in UTF-8, with each name once")
	}
	*into = value
	return nil
}
