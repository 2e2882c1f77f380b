package wire

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"strings"
)

// Limits on objects, which carry input and output too large for a message.
const (
	ObjectPartBytes = 512 << 10
	// MaxObjectBytes bounds all of one agent's objects together.
	MaxObjectBytes = 4 << 30
)

// ObjectPart is one piece of an object. Parts count from 0. The first that is not full is the last,
// so it may be empty.
type ObjectPart struct {
	Object string `json:"object"`
	Part   int    `json:"part,omitzero"`
	Base64 []byte `json:"base64,omitempty"`
}

// ObjectRef names an uploaded object and pins its content: NAME@SHA256, with the sum in hex.
type ObjectRef string

// NewObjectRef joins an object's name and its SHA-256.
func NewObjectRef(name string, sum []byte) ObjectRef {
	return ObjectRef(name + "@" + hex.EncodeToString(sum))
}

// Name returns the object's name, or "" if r is malformed.
func (r ObjectRef) Name() string {
	name, text, _ := strings.Cut(string(r), "@")
	if sum, _ := hex.DecodeString(text); !ValidName(name) || len(sum) != sha256.Size || r != NewObjectRef(name, sum) {
		return ""
	}
	return name
}

// WriteObject passes all of r to put, part by part.
func WriteObject(name string, r io.Reader, put func(ObjectPart) error) error {
	var data bytes.Buffer
	for part := 0; part == 0 || data.Len() == ObjectPartBytes; part++ {
		data.Reset()
		if _, err := data.ReadFrom(io.LimitReader(r, ObjectPartBytes)); err != nil {
			return err
		}
		if err := put(ObjectPart{Object: name, Part: part, Base64: data.Bytes()}); err != nil {
			return err
		}
	}
	return nil
}

// ReadObject writes every part that get returns to w.
func ReadObject(w io.Writer, get func(part int) ([]byte, error)) error {
	for part := 0; ; part++ {
		data, err := get(part)
		if err != nil {
			return err
		}
		if _, err := w.Write(data); err != nil || len(data) < ObjectPartBytes {
			return err
		}
	}
}
