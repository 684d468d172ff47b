package ctrlsource_test

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// cluster stands for an API server with one bucket, and no Secret at first.
type cluster struct {
	secrets chan *corev1.Secret
	server  *httptest.Server
	cancel  context.CancelFunc
	stopped chan error
}

func newCluster(spec map[string]string) (manager.Manager, *cluster) {
	bucket := Bucket{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "photos", Annotations: spec}}
	c := &cluster{secrets: make(chan *corev1.Secret), stopped: make(chan error)}
	c.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case strings.HasSuffix(r.URL.Path, "/secrets"):
			c.serveSecrets(w, r)
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusBadRequest) // The informer lists instead.
		case query.Has("watch"):
			<-r.Context().Done()
		default:
			_ = json.NewEncoder(w).Encode(corev1.PersistentVolumeClaimList{Items: []Bucket{bucket}})
		}
	}))
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), meta.RESTScopeNamespace)
	mgr, err := manager.New(&rest.Config{Host: c.server.URL}, manager.Options{
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil },
		Metrics:        metricsserver.Options{BindAddress: "0"},
		Controller:     config.Controller{SkipNameValidation: ptr.To(true)},
	})
	if err != nil {
		log.Fatal(err)
	}
	return mgr, c
}

func (c *cluster) start(mgr manager.Manager) {
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(context.Background())
	go func() { c.stopped <- mgr.Start(ctx) }()
}

func (c *cluster) stop() {
	c.cancel()
	if err := <-c.stopped; err != nil {
		log.Fatal(err)
	}
	c.server.Close()
}

func (c *cluster) setSecret(name, key, value string) {
	c.secrets <- &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Data:       map[string][]byte{key: []byte(value)},
	}
}

func (c *cluster) serveSecrets(w http.ResponseWriter, r *http.Request) {
	if !r.URL.Query().Has("watch") {
		_ = json.NewEncoder(w).Encode(corev1.SecretList{})
		return
	}
	for http.NewResponseController(w).Flush() == nil {
		select {
		case secret := <-c.secrets:
			_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: string(watch.Modified), Object: runtime.RawExtension{Object: secret}})
		case <-r.Context().Done():
			return
		}
	}
}
