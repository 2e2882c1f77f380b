package output

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/wire"
)

// received is what a client makes of one stream's frames.
type received struct {
	live, tail []byte
	gap        int64
	binary     bool
}

func capture(t rapid.TB, limits Limits, write func(stdout, stderr io.Writer)) (stdout, stderr *received, summary Summary) {
	var frames []wire.Frame
	c := NewCapture(testRedactor(), limits, func(frame wire.Frame) { frames = append(frames, frame) })
	write(c.Stdout(), c.Stderr())
	summary = c.Close()
	streams := map[wire.Stream]*received{wire.Stdout: {}, wire.Stderr: {}}
	for _, frame := range frames {
		to := streams[frame.Stream]
		to.binary = to.binary || frame.Base64 != nil
		switch size := len(frame.Data()); {
		case frame.Type == wire.FrameGap && to.gap == 0 && frame.Bytes > 0:
			to.gap = frame.Bytes
		case size == 0 || size > MaxFrameData:
			t.Fatalf("a %s frame has %d bytes", frame.Type, size)
		case to.gap > 0:
			to.tail = append(to.tail, frame.Data()...)
		default:
			to.live = append(to.live, frame.Data()...)
		}
	}
	return streams[wire.Stdout], streams[wire.Stderr], summary
}

func writeChunks(w io.Writer, text string, size int) {
	for chunk := range slices.Chunk([]byte(text), size) {
		_, _ = w.Write(chunk)
		clear(chunk) // frames must own their bytes
	}
}

func TestCaptureAgreesWithRedactingEverything(t *testing.T) {
	texts := mixedText()
	rapid.Check(t, func(t *rapid.T) {
		filler := rapid.SampledFrom([]int{0, 10, 500, reach/7 - 100, reach / 4}).Draw(t, "filler")
		text := texts.Draw(t, "start") + strings.Repeat("日本\n", filler) + texts.Draw(t, "end")
		limits := Limits{Live: rapid.SampledFrom([]int64{0, 7, 300, 5000, 1 << 20}).Draw(t, "live"), Result: rapid.IntRange(0, 3000).Draw(t, "result")}
		size := rapid.SampledFrom([]int{13, 4096, 1 << 20}).Draw(t, "size")
		got, _, summary := capture(t, limits, func(stdout, _ io.Writer) { writeChunks(stdout, text, size) })

		want, count := testRedactor().String(text)
		if !strings.HasPrefix(want, string(got.live)) || !strings.HasSuffix(want, string(got.tail)) || got.gap == 0 && string(got.live) != want {
			t.Fatalf("frames: got %.300q, a gap of %d, %q", got.live, got.gap, got.tail)
		}
		if got.binary && utf8.ValidString(text) {
			t.Fatalf("a frame split a character")
		}
		head, tail, cut := strings.Cut(summary.Stdout, "\n"+testRedactor().cutMarker(summary.StdoutCut)+"\n")
		valid := validText([]byte(want))
		if cut != summary.Truncated || cut != (len(want) > limits.Result) || !cut && head != valid ||
			!strings.HasPrefix(valid, head) || !strings.HasSuffix(valid, tail) {
			t.Fatalf("summary: got %+v", summary)
		}
		if len(text) < reach && (summary.Redactions != count || int64(len(got.live)+len(got.tail))+got.gap != int64(len(want))) {
			t.Fatalf("counts: got %+v and a gap of %d", summary, got.gap)
		}
	})
}

func TestTailNeverStartsInsideASecret(t *testing.T) {
	for _, secret := range []string{"ghp_" + body(200), pemKey("PRIVATE KEY", 40000)} {
		text := strings.Repeat("line\n", reach) + secret + "\nend\n"
		got, _, summary := capture(t, Limits{Live: 10, Result: 100}, func(stdout, _ io.Writer) { writeChunks(stdout, text, 1<<16) })
		if string(got.tail) != "\nend\n" || !strings.HasSuffix(summary.Stdout, "bytes]\n\nend\n") {
			t.Errorf("got %q and %q", got.tail, summary.Stdout)
		}
	}
}

func TestFloodLeavesTheOtherStreamWhole(t *testing.T) {
	flood := strings.Repeat("0123456789", 100000)
	stdout, stderr, summary := capture(t, Limits{Live: 1000, Result: 20}, func(stdout, stderr io.Writer) {
		writeChunks(stdout, flood, 4096)
		writeChunks(stderr, "it failed\n", 3)
	})
	if len(stdout.live) != 1000 || stdout.gap != 1e6-1020 || len(stdout.tail) != 20 || string(stderr.live) != "it failed\n" || stderr.gap != 0 {
		t.Errorf("got %d bytes, a gap of %d, %q and %+v", len(stdout.live), stdout.gap, stdout.tail, stderr)
	}
	want := Summary{Stdout: "0123456789\n[cut:1a2b: 999980 bytes]\n0123456789", Stderr: "it failed\n", StdoutCut: 999980, Truncated: true}
	if summary != want {
		t.Errorf("got %+v", summary)
	}
}

func TestStreamsAreWrittenAtOnce(t *testing.T) {
	text, binary := strings.Repeat("é", 100000), strings.Repeat("\xff\x00", 5000)+"\xc3"
	stdout, stderr, _ := capture(t, Limits{Live: 1 << 20, Result: 100}, func(stdout, stderr io.Writer) {
		var writers sync.WaitGroup
		writers.Go(func() { writeChunks(stdout, text, 99999) })
		writers.Go(func() { writeChunks(stderr, binary, 7) })
		writers.Wait()
	})
	if string(stdout.live) != text || stdout.binary || string(stderr.live) != binary {
		t.Error("the bytes differ")
	}
}

func TestCaptureAllocations(t *testing.T) {
	hi, bulk := []byte("hi\n"), bytes.Repeat([]byte("123456\n"), 9000)
	var c *Capture
	start := func() { c = NewCapture(testRedactor(), Limits{Live: 1000, Result: 1000}, func(wire.Frame) {}) }
	if n := testing.AllocsPerRun(10, func() { start(); _, _ = c.Stdout().Write(hi); c.Close() }); n > 5 {
		t.Errorf("a short output took %v allocations", n)
	}
	if _, err := c.Stdout().Write(hi); err == nil {
		t.Error("a write after Close succeeded")
	}
	start()
	writeChunks(c.Stdout(), strings.Repeat("x\n", reach), 4096)
	if n := testing.AllocsPerRun(100, func() { _, _ = c.Stdout().Write(bulk) }); n > 0 {
		t.Errorf("a write past the limit took %v allocations", n)
	}
}

func BenchmarkDrain(b *testing.B) {
	bulk := bytes.Repeat([]byte("1234567\n"), 8192)
	c := NewCapture(testRedactor(), Limits{Live: 1 << 20, Result: 32 << 10}, func(wire.Frame) {})
	b.SetBytes(int64(len(bulk)))
	for b.Loop() {
		_, _ = c.Stdout().Write(bulk)
	}
}

func TestLiveLimitIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got strings.Builder
		c := NewCapture(testRedactor(), Limits{Live: 1600, Result: 20, Renewal: time.Second}, func(frame wire.Frame) {
			if got.Write(frame.Data()); frame.Type == wire.FrameGap {
				got.WriteString("<gap>")
			}
		})
		writeChunks(c.Stdout(), strings.Repeat("0\n", 200000)+"ghp_a1B2a1B2a1B2", 4096)
		synctest.Sleep(2 * time.Second)
		writeChunks(c.Stdout(), strings.Repeat("a1B2", 6)+"\nready\n", 4096)
		if _, after, _ := strings.Cut(got.String(), "<gap>"); !strings.HasSuffix(after, "]\nready\n") || strings.Contains(after, "a1B2") {
			t.Errorf("after the gap came %q", after)
		}
		c.Close()
	})
}
