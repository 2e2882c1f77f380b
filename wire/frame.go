package wire

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"unicode/utf8"
)

// FrameType tells a job's frames apart.
type FrameType string

// The frame types.
const (
	FrameStatus FrameType = "status"
	FrameOutput FrameType = "output"
	FrameGap    FrameType = "gap"
	FrameResult FrameType = "result"
)

// Stream names one of a command's two outputs.
type Stream string

// The streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// Frame is one message on a job's reply subject.
type Frame struct {
	Type FrameType `json:"type"`
	// Seq counts a job's frames from 1.
	Seq uint64 `json:"seq"`

	Status  Status `json:"status,omitzero"`
	Message string `json:"message,omitzero"`
	// Background is set on the status frame that says that a background job has started.
	Background bool `json:"background,omitzero"`
	// Behind is set on the status frame of a job that waits for this earlier one of its session.
	Behind string `json:"behind,omitzero"`

	// An output frame has Text or, where the bytes are not UTF-8, Base64.
	Stream Stream `json:"stream,omitzero"`
	Text   string `json:"text,omitzero"`
	Base64 []byte `json:"base64,omitempty"`

	// Bytes is how much of Stream a gap frame stands for, where that is known.
	Bytes int64 `json:"bytes,omitzero"`
	// Through is set on a gap frame that stands for lost frames: those from Seq to Through.
	Through uint64 `json:"through,omitzero"`

	// Result is set by [DecodeFrame] on a result frame, which is a [Result] on the wire.
	Result *Result `json:"-"`
}

// OutputFrame returns an unnumbered frame that carries data exactly. It may keep data.
func OutputFrame(stream Stream, data []byte) Frame {
	if utf8.Valid(data) {
		return Frame{Type: FrameOutput, Stream: stream, Text: string(data)}
	}
	return Frame{Type: FrameOutput, Stream: stream, Base64: data}
}

// Data returns an output frame's bytes.
func (f Frame) Data() []byte {
	if len(f.Base64) > 0 {
		return f.Base64
	}
	return []byte(f.Text)
}

// DecodeFrame reads any message from a reply subject.
func DecodeFrame(data []byte) (Frame, error) {
	var frame Frame
	if err := json.Unmarshal(data, &frame); err != nil || frame.Type != FrameResult {
		return frame, err
	}
	frame.Result = new(Result)
	return frame, json.Unmarshal(data, frame.Result)
}

// FramesReply is one page of a job's frames, each as it was on the reply subject.
type FramesReply struct {
	Frames []jsontext.Value `json:"frames"`
	// More reports that further frames are stored.
	More bool `json:"more"`
}
