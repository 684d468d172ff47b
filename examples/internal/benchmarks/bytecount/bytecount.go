// Package bytecount counts the bytes that a benchmark's client reads.
package bytecount

import (
	"io"
	"sync/atomic"
)

// Body returns a response body that adds the length of each read to total.
func Body(body io.ReadCloser, total *atomic.Int64) io.ReadCloser { return countedBody{body, total} }

type countedBody struct {
	io.ReadCloser
	total *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.total.Add(int64(n))
	return n, err
}
