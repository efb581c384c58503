# The custom kinds that a sandbox knows, by API group. crds.py turns each into a CRD without a schema, so
# lists are atomic and nothing is validated or defaulted. The first version is the stored one.
networking.istio.io:
  - {kind: VirtualService, plural: virtualservices, short: [vs], versions: [v1, v1beta1, v1alpha3]}
  - {kind: DestinationRule, plural: destinationrules, short: [dr], versions: [v1, v1beta1, v1alpha3]}
  - {kind: Gateway, plural: gateways, short: [gw], versions: [v1, v1beta1, v1alpha3]}
  - {kind: ServiceEntry, plural: serviceentries, short: [se], versions: [v1, v1beta1, v1alpha3]}
gateway.networking.k8s.io:
  - {kind: GatewayClass, plural: gatewayclasses, short: [gc], versions: [v1, v1beta1], scope: Cluster}
  - {kind: Gateway, plural: gateways, short: [gtw], versions: [v1, v1beta1]}
  - {kind: HTTPRoute, plural: httproutes, versions: [v1, v1beta1]}
  - {kind: GRPCRoute, plural: grpcroutes, versions: [v1]}
  - {kind: TCPRoute, plural: tcproutes, versions: [v1]}
  - {kind: TLSRoute, plural: tlsroutes, versions: [v1]}
route.openshift.io:
  - {kind: Route, plural: routes, versions: [v1]}
split.smi-spec.io:
  - {kind: TrafficSplit, plural: trafficsplits, short: [ts], versions: [v1alpha4], status: false}
traefik.io:
  - {kind: TraefikService, plural: traefikservices, versions: [v1alpha1], status: false}
  - {kind: IngressRoute, plural: ingressroutes, versions: [v1alpha1], status: false}
argoproj.io:
  - {kind: AnalysisTemplate, plural: analysistemplates, short: [at], versions: [v1alpha1], status: false}
  - kind: ClusterAnalysisTemplate
    plural: clusteranalysistemplates
    short: [cat]
    versions: [v1alpha1]
    status: false
    scope: Cluster
  - {kind: Application, plural: applications, short: [app, apps], versions: [v1alpha1], status: false}
  - {kind: AppProject, plural: appprojects, short: [appproj], versions: [v1alpha1], status: false}
flagger.app:
  - {kind: Canary, plural: canaries, versions: [v1beta1]}
  - {kind: MetricTemplate, plural: metrictemplates, versions: [v1beta1]}
