package ctrlsource_test

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"net/http/httptest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// cluster stands for an API server with one bucket, and for a clientset with no
// Secret at first.
type cluster struct {
	secrets *watch.RaceFreeFakeWatcher
	server  *httptest.Server
	cancel  context.CancelFunc
	stopped chan error
}

func newCluster(spec map[string]string) (manager.Manager, *cluster) {
	bucket := Bucket{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "photos", Annotations: spec}}
	c := &cluster{secrets: watch.NewRaceFreeFake(), stopped: make(chan error)}
	c.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusBadRequest) // The informer lists instead.
		case query.Has("watch"):
			<-r.Context().Done()
		default:
			w.Header().Set("Content-Type", "application/json")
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
	c.secrets.Modify(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{key: []byte(value)}})
}

func (c *cluster) Secrets(string) *cluster { return c }

func (c *cluster) List(context.Context, metav1.ListOptions) (*corev1.SecretList, error) {
	return &corev1.SecretList{}, nil
}

func (c *cluster) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return c.secrets, nil
}
