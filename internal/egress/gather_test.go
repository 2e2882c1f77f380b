package egress

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/output"
)

func TestGatheredBytesArriveWithoutAnotherWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		g := &gatherer{Conn: near}
		defer g.gather()()
		for _, size := range []int{1, 1, gatherBytes / 2, 3} {
			began, sent := time.Now(), bytes.Repeat([]byte{byte(size)}, size)
			go func() {
				for range 3 {
					_, _ = g.Write(sent) // the reader misses what fails
				}
			}()
			got := make([]byte, 3*size)
			if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got, bytes.Repeat(sent, 3)) || time.Since(began) > gatherFor {
				t.Errorf("writes of %d bytes: %v after %v", size, err, time.Since(began))
			}
			time.Sleep(time.Second)
		}
	})
}

func TestMaskerFindsEachFormAtEachPlace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		forms := output.Encodings(rapid.StringMatching(`[a-z/+ ]{8,100}`).Draw(t, "secret"))
		before, after := strings.Repeat("#", rapid.IntRange(0, 70).Draw(t, "before")), strings.Repeat("#", rapid.IntRange(0, 5).Draw(t, "after"))
		m := newMasker(forms)
		for _, form := range forms {
			if got := m.text(before + form + after); got != before+strings.Repeat("*", len(form))+after {
				t.Fatalf("%q became %q", form, got)
			}
		}
	})
}
