package embedded

import (
	"context"
	"flag"
	"io"
	"net/http"
	"os"
	"regexp"
	"runtime/debug"
	"sync"

	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"
)

// filterLogs routes klog's output through controllerLogs for the rest of the
// process, since some of the server's goroutines log after Close.
var filterLogs = sync.OnceFunc(func() {
	// klog copies lines of every severity to the INFO output.
	klog.SetOutput(io.Discard)
	klog.SetOutputBySeverity("INFO", controllerLogs{})
	var flags flag.FlagSet
	klog.InitFlags(&flags)
	_ = flags.Set("stderrthreshold", "FATAL") // A constant that klog accepts.
	klog.LogToStderr(false)
})

var serverFrame = regexp.MustCompile(`(?m)^(created by )?k8s\.io/(apiserver/|apiextensions-apiserver/pkg/(apiserver|controller|registry))`)

// controllerLogs tells the server's lines from the program's by the stack of
// the goroutine that logs. The line itself would not do: both use client-go.
type controllerLogs struct{}

func (controllerLogs) Write(line []byte) (int, error) {
	if serverFrame.Match(debug.Stack()) {
		return len(line), nil
	}
	return os.Stderr.Write(line)
}

// finishRequests lets a request run on when its client leaves, watches aside.
// The server's etcd client reports each cancelled call straight to standard
// error, through a zap logger that cannot be configured.
func finishRequests(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, ok := request.RequestInfoFrom(r.Context()); ok && info.Verb != "watch" {
			r = r.WithContext(context.WithoutCancel(r.Context()))
		}
		next.ServeHTTP(w, r)
	})
}
