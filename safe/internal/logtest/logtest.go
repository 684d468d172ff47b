// Package logtest captures what a test logs through its context.
package logtest

import (
	"context"
	"strings"
	"sync"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// A Log is the text logged so far. It is safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// New returns a context whose logger writes to the Log.
func New() (context.Context, *Log) {
	log := &Log{}
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log)))
	return klog.NewContext(context.Background(), logger), log
}

// Quiet returns a context whose logger discards everything.
func Quiet() context.Context { return klog.NewContext(context.Background(), klog.Logger{}) }

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
