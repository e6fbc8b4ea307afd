_BASE_: [ppyoloe_s.yml]
pretrain_weights: https://paddledet.bj.bcebos.com/models/ppyoloe_plus_crn_l_80e_coco.pdparams
depth_mult: 1.0
width_mult: 1.0
auto_size: {in_one_minute: 140}
